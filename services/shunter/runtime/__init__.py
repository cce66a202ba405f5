"""What workers share: the log and its lanes, the consumer loop, config, prompts, telemetry."""
