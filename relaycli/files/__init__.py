"""Reading what users give: documents, images and tables."""
