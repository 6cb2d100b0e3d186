"""A chat: a conversation in which Python functions are run for the model.

`conversation.py` holds the state and decides each step, with no I/O. `loop.py` carries the steps
out, and `chat.py` is the public face of both. A tool runs in `toolbox.py`, and `results.py` makes
its answer. `waiting.py` has the calls that wait for the application. `history.py`, `repairs.py`
and `summaries.py` keep the history fit to be sent.
"""
