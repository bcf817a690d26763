"""The `relay` command: options in, text out. Nothing outside this package prints."""
