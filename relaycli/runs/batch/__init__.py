"""Batches: one task over many rows."""
