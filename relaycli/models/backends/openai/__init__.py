"""Servers that speak OpenAI's formats: chat completions, and the Responses API."""
