"""What the tables in `spec/tables` say: about a model, a thinking level and a price.

    tables.py       finds and loads the tables, ours or the caller's
    table_check.py  names any slip in a caller's table
    profiles.py     what a model accepts, and the refusal of a request that it would not
    extending.py    joins a caller's rows to the bundled ones
    lookup.py       the thinking and pricing leaves, bound to the tables and to our errors
    bills.py        what a whole turn costs, over all its requests

No model is named in code here: a fact about a model is a row of a table, with its source. A table
does not change once it is loaded, and the only I/O is reading one.
"""
