"""Profiles made into stacks of runtimes, and the loops that drive them."""
