"""The probes: each makes a few calls, and judges one behaviour."""
