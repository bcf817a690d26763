"""Calls of the Windows API. Only the modules one folder up import these."""
