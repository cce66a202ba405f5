"""The GGUF files of a `models_dir`: which models they are, and how each is fetched and run."""
