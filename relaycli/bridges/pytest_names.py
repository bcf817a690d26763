"""The names under which the opt-in plugins are registered, and so find each other."""

CAPTURE = "relay-capture"
PRUNE = "relay-prune"
