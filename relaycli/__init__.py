"""Run recipes and chats on any language model, record each call, replay it with no key."""

__version__ = "0.1.0"
