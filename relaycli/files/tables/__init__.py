"""Reading a batch's rows from tables, JSON, text, folders and Python values."""
