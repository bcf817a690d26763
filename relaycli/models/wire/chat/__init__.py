"""OpenAI's chat completions format."""

ROUTE = "/chat/completions"
"""Relative to a base URL that ends in `/v1`."""


END_MARKER = "[DONE]"
"""The data of a stream's last event."""
