"""Checks of a raw reply against its format, before relay's reader repairs anything."""
