"""Recording calls to a JSON Lines file, and answering from it."""
