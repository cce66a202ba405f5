"""The state of the running system: workers, backlogs and open tasks."""
