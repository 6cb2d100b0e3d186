"""A stand-in for Google: a loopback server that refuses what Google refuses, and plays a script.

A request passes through `server` (HTTP), `validate` (the rules of spec/refusals.md) and
`simulator` (the script), and `answers` writes what comes back. `recording` serves real exchanges.

Nothing here uses the client's encoder or parser, so that one mistake cannot pass on both sides.
Nothing here needs more than the standard library and the tables.
"""
