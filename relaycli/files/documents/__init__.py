"""Images and documents: reading what users give, and fitting it to what a back end takes."""
