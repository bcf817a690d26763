"""Serving HTTP, as the translating server and the recorder both do."""
