"""Makes every model call: chooses the model, streams, checks the reply, retries and repairs."""
