"""Answering the clients of the OpenAI and Anthropic APIs from a runtime."""
