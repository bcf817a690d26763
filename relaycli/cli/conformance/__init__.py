"""What `relay conformance` examines, and its reports."""
