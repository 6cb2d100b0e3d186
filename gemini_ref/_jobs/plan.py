"""What a job would do. It reads the rows as a run does, and changes nothing (JOB-21)."""

import collections
import math
from collections.abc import Callable
from datetime import datetime, timezone
from decimal import Decimal, localcontext
from typing import Any

from .._errors import InvalidRequest, JobStopped
from .._rules.bills import Bill
from .._turn.reply import bills_of
from .arguments import Arguments
from .bounds import EXACT, Bound, Bounds
from .job import looking_at_journal
from .results import JobResult, Plan
from .rows import Row, Rows
from .saved import Saved

_SAMPLE = 1000  # The expected cost rests on so many answers at most.


def plan(arguments: Arguments, each: Callable[[JobResult[Any]], object] | None) -> Plan:
    """Return the plan of a job, and show `each` what the journal holds for every row."""
    kinds: collections.Counter[str] = collections.Counter()
    to_buy: collections.Counter[Bound] = collections.Counter()
    sample: list[Bill] = []
    has_fees = False
    bounds = Bounds(arguments)
    with looking_at_journal(arguments) as journal:
        rows = Rows(arguments, bounds, journal, looking=True)
        for item in arguments.items:
            row = rows.make(item)
            if row.result is not None:
                kinds["reused" if row.result.ok else "failed"] += 1
            elif row.waits:
                kinds["waiting"] += 1
            else:
                to_buy[row.bound.of_hop() if row.resumes else row.bound] += 1
                has_fees |= bool(row.request.hosted_tools)
            if len(sample) < _SAMPLE and row.earlier and row.earlier.answered and row.earlier.reply:
                sample.append(bills_of(row.earlier.reply)[0])
            if each is not None:
                each(row.result or _as_it_stands(rows, row))

    count = to_buy.total()
    with localcontext(EXACT):
        highest = None if has_fees else _highest(rows, to_buy)
        expected = _expected(sample, bounds.tier, count)
    if expected and highest:
        expected = min(expected, highest)  # The budget may be lower than it was.
    return Plan(
        rows.read, kinds["reused"], kinds["failed"], kinds["waiting"], count, expected, highest
    )


def _as_it_stands(rows: Rows, row: Row) -> JobResult[Any]:
    """Return the result of a row that a run would buy, or wait for."""
    saved = row.earlier or Saved()
    if row.earlier is None or row.waits:
        problem = "the row waits for a batch" if row.waits else "the row has no answer yet"
        error = JobStopped(problem)
        error.rows_waiting = int(row.waits)
        saved = saved._replace(answered=False, error=error)
    return rows.judge(row, saved, reused=saved.answered)


def _highest(rows: Rows, to_buy: collections.Counter[Bound]) -> Decimal | None:
    """Return the most that the rows can cost with all their hops, if no attempt is lost."""
    bounds, hop_limit = rows.bounds, rows.bounds.profile.hop_limit
    total = Decimal(0)
    try:
        for bound, count in to_buy.items():
            hops = 1
            if hop_limit and not rows.arguments.batch:
                each_hop = hop_limit["unary" if rows.arguments.options.get("unary") else "streamed"]
                hops = math.ceil(bound.output_tokens / each_hop)
            last = bound.of_hop() if hops > 1 else bound
            input_again = bounds.price(last._replace(output_tokens=0))
            total += count * (bounds.price(last) + (hops - 1) * input_again)
    except InvalidRequest:
        return None
    return total


def _expected(sample: list[Bill], tier: str, count: int) -> Decimal | None:
    """Return what `count` more answers like these would cost, today and in this job's tier."""
    if not count:
        return Decimal(0)
    now = datetime.now(timezone.utc)
    try:
        costs = [bill._replace(terms=bill.terms._replace(tier=tier)).cost(now) for bill in sample]
    except InvalidRequest:
        return None
    totals = [cost.total for cost in costs if cost.complete and cost.items]
    if not totals:
        return None
    return Decimal(f"{(count * sum(totals, Decimal(0)) / len(totals)):.12f}".rstrip("0"))
