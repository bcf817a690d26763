"""The binary formats of Office 97 to 2003. What is hidden is overwritten before anydoc reads it."""
