"""Helpers that know nothing about models: JSON, files, processes, tasks and text."""
