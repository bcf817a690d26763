"""Labelling rows with few questions: a learner, an audit, and the rounds that use them."""
