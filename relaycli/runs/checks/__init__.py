"""Checks of an answer, which `validate` applies in every run and `checks` in an eval."""
