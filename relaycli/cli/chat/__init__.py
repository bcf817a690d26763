"""The interactive chat: its turns, its slash commands and its prompt."""
