"""The only network I/O: the loop that drives a turn, the stream, and urllib3."""
