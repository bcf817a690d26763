"""Many calls at once: the driver, rows in, results out."""
