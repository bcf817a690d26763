"""Back ends. Each turns a request into a result."""
