"""Reaching a model: back ends, wire formats, and the layers around them."""
