"""Anthropic's Messages format."""

ROUTE = "/v1/messages"
"""Relative to a base URL without `/v1`."""


THINKING_BLOCKS = ("thinking", "redacted_thinking")
