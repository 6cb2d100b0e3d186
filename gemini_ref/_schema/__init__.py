"""Python types and signatures to JSON Schema, and JSON back to them.

**What is declared is what is checked, and what arrives** (spec/types.md). This holds by design:

- A type's schema and its check are made together, as one `Shape`, so neither can be forgotten.
- A constraint is enforced, or the type is refused. If Google has no keyword for it, the model
  reads it in the description.
- A number is kept as it was written until its type is known, and is refused rather than changed.

`functions` (tools) and `answers` (JSON output) are the two ways in. A tool's parameters are found
with `layers` and `docstrings`. Both ways ask `shapes` to walk a type. It reads annotations with
`hints`, and builds a shape for each part with `forms`, `constraints` or `with_pydantic`. `dialect`
then rewrites the schema in Google's keywords, and `cache` keeps the result. `values` holds the
rules for numbers. Nothing here does I/O, and pydantic is imported only for a type that
`delegation` leaves to it.
"""
