"""What a workbook says of its cells besides their values: formats, hiding and totals."""
