"""Bytes to a `Reply`. Nothing here does I/O or reads a clock of its own.

A turn is one answer of the model, over all its retries and hops. Start at `turn.py`, which decides
what is delivered and what is sent again. `reader.py` parses the bytes for it, the leaf
`response.py` assembles them, and `ledger.py` holds what is committed and billed. `retries.py`
says how long to wait. The other files are what the caller gets: the reply, its events, usage and
citations, and Google's errors.
"""
