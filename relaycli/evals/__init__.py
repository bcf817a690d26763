"""Evals: scoring recipes and models on cases, and telling a real difference from chance."""
