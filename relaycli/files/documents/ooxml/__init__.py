"""Presentations, workbooks and the drawings that they share with Word (Office Open XML)."""
