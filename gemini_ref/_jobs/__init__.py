"""Many prompts as one job: what `Client.map` runs.

`job.py` is the public face. It reads the items, and hands their rows to `workers.py` (requests
from this machine) or to `batch.py` (Google's Batch service). `scheduler.py` decides when a request
may start, and does no I/O. The rules are in spec/jobs.md.

What holds everywhere here: an answer is in the journal before anyone sees it, and a row that the
journal has settled is never bought again.
"""
