"""Where the steps of an attempt run."""
