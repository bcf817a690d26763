"""Reading recorded calls: statistics, diffs, and comparisons with another model."""
