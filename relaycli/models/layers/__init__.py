"""Policies. Each is a runtime that wraps another."""
