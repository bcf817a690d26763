"""Printing: text, tables, progress and reports."""
