"""Anthropic's Messages format."""

ROUTE = "/v1/messages"
"""Relative to a base URL without `/v1`."""


LAST_EVENT = "message_stop"
