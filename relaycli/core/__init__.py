"""Messages, errors, the runtime protocol and the digest, on which everything else is built."""
