"""JSON Schema: validating answers, and rewriting schemas for back ends that take only part."""
