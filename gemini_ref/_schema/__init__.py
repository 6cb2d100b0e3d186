"""Python types and signatures to JSON Schema, and JSON back to them."""
