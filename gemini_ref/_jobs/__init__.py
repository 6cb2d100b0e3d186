"""Many prompts as one job: what `Client.map` and `Client.plan` run. spec/jobs.md has the rules.

Start at `job.py`. `rows.py` turns each item into a row, and finds what the journal holds for it.
`workers.py` buys the rest from this machine, or `batch/` through Google's Batch service.
`saved.py`, `faults.py`, `scheduler.py` and `pacing.py` take the decisions, and do no I/O.

What holds everywhere here: paid work is in the journal before anyone sees it, a whole answer is
never bought twice, and no decision rests on the words of an error or on a forecast.
"""
