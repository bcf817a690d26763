"""PDFs, with PDFium. All of this runs in the documents' subprocess."""
