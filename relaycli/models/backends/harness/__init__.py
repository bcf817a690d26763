"""Coding-agent CLIs used as plain models: one process transport, and a codec for each."""
