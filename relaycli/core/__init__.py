"""Types, errors and the runtime protocol: what every other package stands on."""
