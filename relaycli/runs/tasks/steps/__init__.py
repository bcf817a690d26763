"""Recipes of several steps."""
