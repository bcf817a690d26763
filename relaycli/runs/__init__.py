"""Runs: tasks, rows, the budget, agreement and output."""
