"""Makes a model call whose body and reply travel outside the log, for any worker that needs one."""
