"""The web pages of a run and of an eval. They run no script and load nothing."""
