"""A batch's output file: JSON Lines, or a table as CSV, a workbook or Parquet."""
