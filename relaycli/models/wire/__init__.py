"""The OpenAI and Anthropic wire formats, with no I/O."""
