"""The profiles file: its schema, where it is found, and whether it is trusted."""
