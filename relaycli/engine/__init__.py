"""Running calls: the stack of layers for a profile, the model step and the turn."""
