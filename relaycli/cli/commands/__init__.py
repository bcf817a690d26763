"""One module for each command. Only the one that runs is imported."""
