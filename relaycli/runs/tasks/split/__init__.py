"""Long inputs: cutting them into parts, combining the answers, and checking quotes."""
