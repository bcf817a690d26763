"""Checks of what a runtime really does."""
