"""Adapters that let litellm and pytest use relay."""
