"""Tools for testing clients: `simulator` stands in for Google, and `conformance` grades a client.

The kit is no part of the client, which never imports it. Of the client it uses only the tables and
the schema checker. With the client's encoder or parser, one mistake would pass on both sides.
"""
