"""The figures of docs/explanation/performance.md. Run them with scripts/bench."""
