"""The model endpoints: OpenAI's, Anthropic's and Ollama's protocols."""
