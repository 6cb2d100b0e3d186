"""The client's only network I/O.

`loop.py` carries out what a turn decides, and `stream.py` shows that to the caller. `session.py`
adds the credential to each request. Below it, `transport.py` and `connection.py` send it with
urllib3, as `environment.py` finds the machine set up. `waiting.py` says how every wait ends.
"""
