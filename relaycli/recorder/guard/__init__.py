"""The guard, by which the operating system asks relay before a command connects to anything."""
