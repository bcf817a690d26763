"""Word documents (.docx) as Markdown."""
