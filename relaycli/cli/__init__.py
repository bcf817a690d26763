"""The `relay` command. Nothing outside this package prints."""
