"""The figures of docs/performance.md. Run them with scripts/bench."""
