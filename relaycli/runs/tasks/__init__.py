"""Tasks: what turns one row into one result."""
