"""The state of a chat, and each decision about it. It does no I/O and runs no tool.

Sending one message is an exchange. It takes one round, or several if the model calls tools: each
round is a request, and then the running of the calls in its reply. `Conversation.exchange` returns
a plan for that. The plan yields steps, and `loop.py` carries each out and sends back its outcome.

Invariants:

1. The history is always in the form that the API accepts (CHAT-1).
2. It gains an answer only if the reply is `ok`, and the user's message only together with it.
3. It forgets no tool that ran, and no tool runs twice for one call. The results turn goes in
   before the first tool starts, and says of each call what has truly become of it (CHAT-3). A call
   that the application has run keeps its result in `waiting` until then.
4. A result is replaced only once the same request, without it, has been answered (CHAT-2). Other
   messages are replaced only by a summary that succeeded (CHAT-4).
5. Each turn is in the account exactly once, however it ended. The turn under way is counted
   where it is, and moves into `account` by the same assignment that forgets it.
6. Every change is one assignment, to `_state` or to one result, so Ctrl-C finds the old state or
   the new.
7. An exchange is bounded: `max_rounds` rounds, each with at most one summary and a few trials.
"""

from __future__ import annotations

import json
from collections.abc import Generator, Mapping, Sequence
from typing import Any, NamedTuple

from .._errors import GeminiError, InvalidRequest
from .._rules.bills import Bill
from .._turn.events import Summarized
from .._turn.reply import Reply, ToolCall, as_failure, bills_of
from .._turn.turn import Turn
from .._turn.usage import Usage
from ..wire import Json
from . import history as histories
from . import refusals, summaries
from .refusals import Refusal
from .results import INTERRUPTED, tool_result, unmarked
from .toolbox import Toolbox
from .waiting import Claim, WaitingCalls, answers_no_call, match_results


class Ask(NamedTuple):
    """A step: send these contents. Its outcome is the reply, or the error that came instead."""

    contents: list[Json]
    token: str | None = None  # With `head`, the parts before it, this resumes an answer.
    head: Sequence[Json] = ()
    for_summary: bool = False  # The caller sees nothing of this answer.


class Run(NamedTuple):
    """A step: run this call. Its outcome is the part that answers it, and the event to show."""

    call: ToolCall
    toolbox: Toolbox


class Show(NamedTuple):
    """A step: give the caller this event."""

    event: Any


class Warn(NamedTuple):
    """A step: log this."""

    text: str


Plan = Generator[Ask | Run | Show | Warn, Any, Reply]
_Steps = Generator[Ask | Run | Show | Warn, Any, None]


class Account(NamedTuple):
    """What a chat has been billed for, and what its failed attempts reported."""

    usage: Usage = Usage()
    discarded_usage: Usage = Usage()
    bills: tuple[Bill, ...] = ()
    discarded_bills: tuple[Bill, ...] = ()

    def adding(self, reply: Reply) -> Account:
        bill, discarded = bills_of(reply)
        return Account(
            self.usage + reply.usage,
            self.discarded_usage + reply.discarded_usage,
            (*self.bills, bill),
            (*self.discarded_bills, discarded),
        )


class Setbacks(NamedTuple):
    """What went wrong in a client's chats. It outlives a chat that is made for each message."""

    summaries: summaries.FailedSummaries
    refused: refusals.RefusedHistories


class _Question(NamedTuple):
    """What a round asks, and how much of the answer there is already."""

    history: list[Json]  # The chat's, or in a trial that with some results replaced.
    messages: list[Json]  # New ones. They join the history if the answer does.
    token: str | None = None
    head: Sequence[Json] = ()


class _State(NamedTuple):
    history: list[Json]
    foreign: int  # So many messages, from the start, may be another model's.
    offered: Toolbox  # The tools of the request behind the last answer.
    waiting: WaitingCalls  # The calls in the last answer, also once they have their results.
    context_tokens: int = 0  # The server's count, which covers the first `counted` messages.
    counted: int = 0
    size_after_summary: int | None = 0  # None until the server has counted it.
    account: Account = Account()
    turn: Turn | None = None  # Not yet in the account.
    resumable: Mapping[str, _Question] = {}  # The unfinished answers to the next question.


class Conversation:
    """A history, its account, and the rules by which they change.

    `signs_calls` says that the model wants a signature on the calls that it is sent. `system_size`
    is the rough size in tokens of the system instruction.
    """

    def __init__(
        self,
        history: list[Json],
        toolbox: Toolbox,
        *,
        max_rounds: int,
        summarize_at: int | None,
        signs_calls: bool,
        system_size: int,
        setbacks: Setbacks,
    ) -> None:
        self._max_rounds = max_rounds
        self._summarize_at = summarize_at
        self._signs_calls = signs_calls
        self._system_size = system_size
        self._setbacks = setbacks
        self._question: _Question | None = None  # Of the turn under way, unless that is a summary.
        waiting = WaitingCalls(histories.open_calls(history))
        self._state = _State(history, len(history), toolbox, waiting)
        if summaries.earlier_summary(history):  # It left itself, and the task that follows it.
            size = system_size + summaries.estimated_tokens(history[:3])
            self._state = self._state._replace(size_after_summary=size)

    @property
    def history(self) -> list[Json]:
        return self._state.history

    @property
    def context_tokens(self) -> int:
        return self._state.context_tokens

    @property
    def offered(self) -> Toolbox:
        return self._state.offered

    @property
    def account(self) -> Account:
        return self._settled().account

    @property
    def pending_calls(self) -> list[ToolCall]:
        return list(filter(self.offered.is_manual, histories.open_calls(self.history)))

    def claim(self, call: ToolCall) -> Claim:
        """Take note that the application is about to run a call, unless it already has."""
        return self._state.waiting.claim(call, still_open=self._model_spoke_last())

    def watch(self, turn: Turn) -> None:
        """Take note of the turn that is about to carry out an `Ask`."""
        self._state = self._state._replace(turn=turn)

    def exchange(self, given: histories.Given, toolbox: Toolbox, token: str | None) -> Plan:
        """Return the plan for sending some messages. A mistake in them is refused at once."""
        self._state = self._settled()  # The last exchange may have been left in the middle.
        if any(message.get("role") == "model" for message in given.messages):
            raise InvalidRequest("a chat sends the user's turns only; pass others as history=")
        if token is not None:
            return self._rounds(self._resumed(token, given.messages), toolbox, fresh=False)
        messages, results = self._sorted(given)
        return self._plan(messages, results, toolbox)

    # Checking what the caller sent

    def _resumed(self, token: str, given: list[Json]) -> _Question:
        question = self._state.resumable.get(token)
        if question is None:
            raise InvalidRequest(
                "this chat does not hold the start of the answer that the token continues; "
                "finish it with client.generate, and add both pieces to a history"
            )
        asked = [*self.history[histories.task_index(self.history) :], *question.messages]
        if not all(message in asked for message in given):
            raise InvalidRequest("a token continues the answer to the same message; leave it out")
        return question

    def _sorted(self, given: histories.Given) -> tuple[list[Json], list[Json | None]]:
        """Return the messages to send, and for each open call its result, if it has one."""
        results = [part for message in given.messages for part in histories.results_in(message)]
        messages = histories.without_results(given.messages)
        calls, already_run = self._state.waiting.calls, self._state.waiting.results
        if not calls or not self._model_spoke_last():
            self._check_without_open_calls(messages, results)
            return messages, []

        matched = match_results(calls, results, given.made_for)
        matched = [sent or ran for sent, ran in zip(matched, already_run, strict=True)]
        if messages and not results:  # The user has changed the subject, so nothing more is run.
            closing = histories.results_turn(calls, matched)
            if any(matched):  # What has run is kept, whatever becomes of the message.
                return messages, closing["parts"]
            return [closing, *messages], []
        for call, result in zip(calls, matched, strict=True):
            if result is None and self.offered.is_manual(call):
                raise InvalidRequest(f"the call to {call.name} needs a result; see pending_calls")
        return messages, matched

    def _check_without_open_calls(self, messages: list[Json], results: list[Json]) -> None:
        if results:
            # They may come again: the request that first carried them failed, and they were kept.
            kept = {json.dumps(part) for last in self.history[-1:] for part in last["parts"]}
            for result in results:
                if json.dumps(result) not in kept:
                    raise answers_no_call(result)
        if not messages and (not self.history or self._model_spoke_last()):
            raise InvalidRequest("there is nothing to carry on from; give a message")

    def _model_spoke_last(self) -> bool:
        return bool(self.history) and self.history[-1].get("role") == "model"

    # The plan

    def _plan(self, messages: list[Json], results: list[Json | None], toolbox: Toolbox) -> Plan:
        if results:
            yield from self._answer_calls(results)
        if messages and not results:
            yield from self._summarize(between_rounds=False)
        elif histories.results_in(self.history[-1]):
            yield from self._summarize(between_rounds=True)
        question = _Question(self.history, messages)
        return (yield from self._rounds(question, toolbox, fresh=bool(results)))

    def _rounds(self, question: _Question, toolbox: Toolbox, *, fresh: bool) -> Plan:
        """Ask, and run what is called, until there is an answer."""
        rounds = 0
        while True:
            rounds += 1
            question, reply = yield from self._ask_until_accepted(question, fresh)
            if not reply.ok:  # TOOL-7: its calls are not run.
                return reply
            ours_to_run = reply.tool_calls and not any(map(toolbox.is_manual, reply.tool_calls))
            if ours_to_run and rounds == self._max_rounds:
                return as_failure(reply, f"the model was still calling after {rounds} rounds")
            self._keep(question, reply, toolbox)
            if not ours_to_run:
                return reply
            yield from self._answer_calls([None] * len(reply.tool_calls))
            yield from self._summarize(between_rounds=True)
            question, fresh = _Question(self.history, []), True

    def _keep(self, question: _Question, reply: Reply, toolbox: Toolbox) -> None:
        history = [*question.history, *question.messages, histories.copy_of(reply.message)]
        waiting = WaitingCalls(histories.open_calls(history))
        state = self._state._replace(
            history=history, offered=toolbox, waiting=waiting, resumable={}
        )
        size = reply.usage.context_tokens
        if size:
            state = state._replace(context_tokens=size, counted=len(history))
            if state.size_after_summary is None:
                state = state._replace(size_after_summary=size)
        self._state = state

    def _answer_calls(self, given: list[Json | None]) -> _Steps:
        """Add the results of the open calls, running those that were given none."""
        calls = self._state.waiting.calls
        turn = histories.results_turn(calls, given)
        self._state = self._state._replace(history=[*self.history, turn], resumable={})
        for index, call in enumerate(calls):
            if given[index] is None:
                turn["parts"][index] = unmarked(tool_result(call, error=INTERRUPTED))
                result, event = yield Run(call, self.offered)
                turn["parts"][index] = unmarked(result)
                yield Show(event)

    def _ask_until_accepted(
        self, question: _Question, fresh: bool
    ) -> Generator[Ask | Warn, Any, tuple[_Question, Reply]]:
        """Ask a question. If a result is why it is refused, ask it without that result (CHAT-2).

        `fresh` says that the newest results are being sent for the first time. Returns the
        question that was last asked, and its reply.
        """
        outcome, refusal = yield from self._ask(question)
        # One unexplained refusal proves little. The caller hears of it, and nothing is given up.
        again = refusal is Refusal.UNEXPLAINED and self._setbacks.refused.note(question.history)
        worth_trials = refusal is Refusal.CONTENT or (refusal is not None and not fresh)
        if worth_trials and question.token is None:
            old_too = refusal is Refusal.CONTENT or again
            reason = str(outcome.error_message if isinstance(outcome, Reply) else outcome)
            for lighter in refusals.trials(question.history, reason, old_too=old_too):
                trial = question._replace(history=lighter)
                trial_outcome, still_refused = yield from self._ask(trial)
                if not still_refused:
                    yield Warn(f"a request was sent again without a tool's result: {reason}")
                    question, outcome = trial, trial_outcome
                    break
        if isinstance(outcome, GeminiError):
            raise outcome
        return question, outcome

    def _ask(
        self, question: _Question
    ) -> Generator[Ask, Any, tuple[Reply | GeminiError, Refusal | None]]:
        contents = [*question.history, *question.messages]
        if self._signs_calls:
            contents = histories.with_skip_signatures(contents, self._state.foreign)
        self._question = question
        outcome = yield Ask(contents, question.token, question.head)
        was_sent = self._state.turn is not None
        self._state = self._settled()
        if not was_sent:  # Our own checks refused it. The options were checked before.
            return outcome, Refusal.CONTENT
        return outcome, refusals.refusal_in(outcome)

    def _settled(self) -> _State:
        """Return the state with the latest turn moved into the account. It changes nothing."""
        state = self._state
        if state.turn is None:
            return state
        reply = state.turn.reply or state.turn.partial
        if reply is None:
            return state._replace(turn=None)
        resumable, token = state.resumable, reply.continuation_token
        if token is not None and self._question is not None:
            # The parts of earlier hops are shared between tokens, so each text is held once.
            rest = self._question._replace(token=token, head=state.turn.answer_so_far())
            resumable = {**resumable, token: rest}
        return state._replace(turn=None, account=state.account.adding(reply), resumable=resumable)

    # Summaries

    def _summarize(self, *, between_rounds: bool) -> _Steps:
        """Replace the older messages with a summary, if the history has grown too large."""
        if self._summarize_at is None:
            return
        size, history = self._size(), self.history
        due_at = summaries.next_at(self._summarize_at, self._state.size_after_summary)
        if size < due_at or self._setbacks.summaries.too_soon(history):
            return
        if between_rounds:
            split = summaries.between_rounds(history)
        else:
            split = summaries.before_a_message(history)
        if split is None:
            return

        self._question = None
        outcome = yield Ask(split.request(), for_summary=True)
        self._state = self._settled()
        if problem := summaries.problem_with(outcome):
            self._setbacks.summaries.note(history)  # CHAT-5
            yield Warn(f"the summary failed, so the history stays whole: {problem}")
            return
        shorter = split.history_with(outcome.text)
        own = len(history) - self._state.foreign  # These are at the end, and so is what is kept.
        self._state = self._state._replace(
            history=shorter,
            foreign=max(len(shorter) - own, 0),
            context_tokens=0,
            counted=0,
            size_after_summary=None,
            resumable={},
        )
        yield Show(Summarized(outcome.text, len(split.older), size))

    def _size(self) -> int:
        """Return the server's last count, plus an estimate of what it has not seen (CHAT-4)."""
        state = self._state
        known = state.context_tokens or self._system_size
        return known + summaries.estimated_tokens(state.history[state.counted :])
