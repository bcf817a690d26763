"""Back ends. Each turns a request into a result, and the registry finds them by name."""
