"""OpenAI's Responses format, without stored state."""

ROUTE = "/responses"
"""Relative to a base URL that ends in `/v1`."""
