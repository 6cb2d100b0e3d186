"""Bytes to a `Reply`, with no I/O: retries, checkpoints, hops, events, usage and citations."""
