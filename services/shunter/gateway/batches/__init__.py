"""OpenAI's Files and Batch APIs. A gateway sends each line of a batch as a background call."""
