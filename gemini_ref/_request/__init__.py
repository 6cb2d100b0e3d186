"""From the arguments of a call to the URL, headers and bytes of its request.

`prepare.py` takes the steps in order, and is the place to start. Nothing here uses the network.

A request goes where it was aimed, as it was written (URL-8, REQ-15):

1. Every project, location and gateway path that the caller named is in the URL. If they cannot
   all be, the call is refused.
2. Text reaches the body unchanged, as UTF-8. What has no UTF-8 form is refused.
3. The contents change only as `contents.py` lists, and the caller's objects never change.
4. `count_tokens` refuses whatever `generate` refuses.

tests/_request/test_invariants.py tries these on generated input.
"""
