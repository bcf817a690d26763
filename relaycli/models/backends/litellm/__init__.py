"""Providers that are reached through litellm."""
