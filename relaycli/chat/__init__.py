"""Chats: the conversation, its saved form, and trimming it to a context window."""
