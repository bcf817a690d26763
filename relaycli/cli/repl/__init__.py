"""The chat's prompt, its slash commands and its input loops."""
