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
4. A result, a file or a signature is left out only if the request is refused with it and answered
   without it, and then the caller is told (CHAT-2). Messages are replaced only by a summary that
   succeeded (CHAT-4).
5. Each turn is billed exactly once, however it ended. The turn under way is counted
   where it is, and moves into `bills` by the same assignment that forgets it.
6. Every change is one assignment, to `state` or to one result, so Ctrl-C finds the old state or
   the new.
7. An exchange is bounded: `max_rounds` rounds, each with at most one summary, a count for each
   file, and a few trials.
"""

import json
from collections.abc import Generator, Mapping, Sequence
from typing import Any, NamedTuple

from .._errors import APIError, GeminiError, InvalidRequest
from .._rules.bills import Bill
from .._schema.digits import copied
from .._turn.events import Event, Summarized
from .._turn.reply import Reply, ToolCall, as_failure, bills_of, with_calls
from .._turn.turn import Turn
from ..wire import Json, field
from . import history as histories
from . import repairs, summaries
from .results import INTERRUPTED, tool_result
from .toolbox import Toolbox
from .waiting import WaitingCalls, answers_no_call


class Ask(NamedTuple):
    """A step: send these contents. Its outcome is the reply, or the error that came instead."""

    contents: list[Json]
    token: str | None = None  # With `head`, the parts before it, this resumes an answer.
    head: Sequence[Json] = ()
    for_summary: bool = False  # The caller sees nothing of this answer.


class RunTool(NamedTuple):
    """A step: run this call. Its outcome is what `Toolbox.run` returns."""

    call: ToolCall
    toolbox: Toolbox


class Count(NamedTuple):
    """A step: have this part's tokens counted, which is free. Its outcome is the error, or None."""

    part: Json


# An event is a step too: give it to the caller. So is a string: log it as a warning.
Step = Ask | RunTool | Count | Event | str
Plan = Generator[Step, Any, Reply]
_Steps = Generator[Step, Any, None]


class _Question(NamedTuple):
    """What a round asks, and how much of the answer there is already."""

    history: list[Json]  # The chat's, or in a trial a repaired one.
    messages: list[Json]  # New ones. They join the history if the answer does.
    token: str | None = None
    head: Sequence[Json] = ()
    repairs: Sequence[str] = ()  # What the trial has left out.


class State(NamedTuple):
    """All that a chat knows. Others read it, and only `Conversation` replaces it."""

    history: list[Json]
    foreign: int  # So many messages, from the start, may be another model's.
    waiting: WaitingCalls  # The calls in the last answer, also once they have their results.
    context_tokens: int = 0  # The server's count, which covers the first `counted` messages.
    counted: int = 0
    size_after_summary: int | None = 0  # None until the server has counted it.
    bills: Sequence[tuple[Bill, Bill]] = ()  # Of each turn: its answer, and its failed attempts.
    repairs: Sequence[str] = ()  # What the caller has been told was left out.
    turn: Turn | None = None  # Not yet in `bills`.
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
        failed_summaries: summaries.FailedSummaries,
    ) -> None:
        self._max_rounds = max_rounds
        self._summarize_at = summarize_at
        self._signs_calls = signs_calls
        self._system_size = system_size
        self._failed_summaries = failed_summaries
        self._question: _Question | None = None  # Of the turn under way, unless that is a summary.
        waiting = WaitingCalls(histories.open_calls(history), toolbox)
        self.state = State(history, len(history), waiting)
        if summaries.earlier_summary(history):  # It left itself, and the task that follows it.
            size = system_size + summaries.estimated_tokens(history[:3])
            self.state = self.state._replace(size_after_summary=size)

    @property
    def history(self) -> list[Json]:
        return self.state.history

    @property
    def bills(self) -> Sequence[tuple[Bill, Bill]]:
        return self._settled().bills

    @property
    def has_open_calls(self) -> bool:
        """Whether the calls in `state.waiting` have yet to be answered."""
        parts = self.history[-1]["parts"] if self.history else ()
        return any(field(part, "functionCall") for part in parts)

    def watch(self, turn: Turn) -> None:
        """Take note of the turn that is about to carry out an `Ask`."""
        self.state = self.state._replace(turn=turn)

    def exchange(self, given: list[Json], toolbox: Toolbox, token: str | None) -> Plan:
        """Return the plan for sending some messages. A mistake in them is refused at once."""
        self.state = self._settled()  # The last exchange may have been left in the middle.
        if any(message.get("role") == "model" for message in given):
            raise InvalidRequest(
                "a chat sends the user's turns only", advice="pass others as history="
            )
        if token is not None:
            return self._rounds(self._resumed(token, given), toolbox, fresh=False)
        messages, results = self._sorted(given)
        return self._plan(messages, results, toolbox)

    # Checking what the caller sent

    def _resumed(self, token: str, given: list[Json]) -> _Question:
        question = self.state.resumable.get(token)
        if question is None:
            raise InvalidRequest(
                "this chat does not hold the start of the answer that the token continues",
                option="continuation_token",
                advice="finish it with client.generate, and add both pieces to a history",
            )
        asked = [*self.history[histories.task_index(self.history) :], *question.messages]
        if not all(message in asked for message in given):
            raise InvalidRequest("a token continues the answer to the same message; leave it out")
        return question

    def _sorted(self, given: list[Json]) -> tuple[list[Json], list[Json | None]]:
        """Return the messages to send, and for each open call its result, if it has one."""
        results = [part for message in given for part in histories.results_in(message)]
        messages = histories.without_results(given)
        waiting = self.state.waiting
        if not self.has_open_calls:
            self._check_without_open_calls(messages, results)
            return messages, []

        matched = waiting.match(results)
        matched = [sent or ran for sent, ran in zip(matched, waiting.results, strict=True)]
        if messages and not results:  # The user has changed the subject, so nothing more is run.
            closing = histories.results_turn(waiting.calls, matched)
            if any(matched):  # What has run is kept, whatever becomes of the message.
                return messages, closing["parts"]
            return [closing, *messages], []
        for place, call in enumerate(waiting.calls):
            if matched[place] is None and waiting.waits(place):
                raise InvalidRequest(f"the call to {call.name} needs a result; see pending_calls")
        return messages, matched

    def _check_without_open_calls(self, messages: list[Json], results: list[Json]) -> None:
        if results:
            # They may come again: the request that first carried them failed, and they were kept.
            kept = {json.dumps(part) for last in self.history[-1:] for part in last["parts"]}
            for result in results:
                if json.dumps(result) not in kept:
                    raise answers_no_call(result)
        if not messages and (not self.history or self.history[-1].get("role") == "model"):
            raise InvalidRequest("there is nothing to carry on from; give a message")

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
            answer = copied(reply.message)
            waiting = WaitingCalls(histories.open_calls([answer]), toolbox)
            places = range(len(waiting.calls))
            ours_to_run = bool(places) and not any(map(waiting.waits, places))
            if ours_to_run and rounds == self._max_rounds:
                return as_failure(reply, f"the model was still calling after {rounds} rounds")
            self._keep([*question.history, *question.messages, answer], reply, waiting)
            if not ours_to_run:
                return with_calls(reply, list(map(waiting.hand_out, places))) if places else reply
            yield from self._answer_calls([None] * len(places))
            yield from self._summarize(between_rounds=True)
            question, fresh = _Question(self.history, []), True

    def _keep(self, history: list[Json], reply: Reply, waiting: WaitingCalls) -> None:
        state = self.state._replace(history=history, waiting=waiting, resumable={})
        size = reply.usage.context_tokens
        if size:
            state = state._replace(context_tokens=size, counted=len(history))
            if state.size_after_summary is None:
                state = state._replace(size_after_summary=size)
        self.state = state

    def _answer_calls(self, given: list[Json | None]) -> _Steps:
        """Add the results of the open calls, running those that were given none."""
        calls = self.state.waiting.calls
        turn = histories.results_turn(calls, given)
        self.state = self.state._replace(history=[*self.history, turn], resumable={})
        for index, call in enumerate(calls):
            if given[index] is None:
                turn["parts"][index] = tool_result(call, error=INTERRUPTED)
                result, event, _ = yield RunTool(call, self.state.waiting.toolbox)
                turn["parts"][index] = result
                yield event

    def _ask_until_accepted(
        self, question: _Question, fresh: bool
    ) -> Generator[Step, Any, tuple[_Question, Reply]]:
        """Ask a question, and again with a repaired history if that may be at fault (CHAT-2).

        `fresh` says that the newest results are being sent for the first time. Returns the
        question that was last asked, and its reply.
        """
        outcome, refused = yield from self._ask(question)
        if refused and question.token is None:
            history, files, signatures = question.history, [], False
            if isinstance(outcome, APIError):  # Only the server can read files and signatures.
                files = yield from self._suspect_files(history, outcome)
                own = history[self.state.foreign :]
                has_answered = any(message.get("role") == "model" for message in own)
                signatures = outcome.code == 400 and not has_answered
            trials = repairs.trials(history, outcome, files, signatures=signatures, fresh=fresh)
            for trial in trials:
                repaired = question._replace(history=trial.history, repairs=trial.repairs)
                trial_outcome, refused = yield from self._ask(repaired)
                if not refused:
                    question, outcome = repaired, trial_outcome
                    break
        if isinstance(outcome, GeminiError):
            raise outcome
        for repair in question.repairs:
            self.state = self.state._replace(repairs=(*self.state.repairs, repair))
            yield repair
        return question, outcome

    def _suspect_files(
        self, history: list[Json], refusal: APIError
    ) -> Generator[Step, Any, list[Sequence[str]]]:
        """Return the sets of files to try without. Google refuses to count a file that is gone."""
        files, gone = repairs.files_in(history), []
        for uri, part in files.items():
            if repairs.is_refusal((yield Count(part))):
                gone.append(uri)
        if gone and not repairs.is_refusal((yield Count({"text": "."}))):
            return [gone]
        if gone or refusal.code in (403, 404):  # The counts have not said which is out of reach.
            return repairs.sets_of(list(files))
        return []

    def _ask(self, question: _Question) -> Generator[Step, Any, tuple[Reply | GeminiError, bool]]:
        """Ask once. Return the outcome, and whether the contents may have been refused."""
        contents = [*question.history, *question.messages]
        if self._signs_calls:
            contents = histories.with_skip_signatures(contents, self.state.foreign)
        self._question = question
        outcome = yield Ask(contents, question.token, question.head)
        was_sent = self.state.turn is not None  # If not, our own checks refused the contents.
        self.state = self._settled()
        return outcome, not was_sent or repairs.is_refusal(outcome)

    def _settled(self) -> State:
        """Return the state with the latest turn moved into `bills`. It changes nothing."""
        state = self.state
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
        return state._replace(turn=None, bills=(*state.bills, bills_of(reply)), resumable=resumable)

    # Summaries

    def _summarize(self, *, between_rounds: bool) -> _Steps:
        """Replace the older messages with a summary, if the history has grown too large."""
        if self._summarize_at is None:
            return
        size, history = self._size(), self.history
        due_at = summaries.next_at(self._summarize_at, self.state.size_after_summary or 0)
        if size < due_at or self._failed_summaries.too_soon(history):
            return
        if between_rounds:
            split = summaries.between_rounds(history)
        else:
            split = summaries.before_a_message(history)
        if split is None:
            return

        self._question = None
        outcome = yield Ask(split.request(), for_summary=True)
        self.state = self._settled()
        if problem := summaries.problem_with(outcome):
            self._failed_summaries.note(history)  # CHAT-5
            yield f"the summary failed, so the history stays whole: {problem}"
            return
        shorter = split.history_with(outcome.text)
        own = len(history) - self.state.foreign  # These are at the end, and so is what is kept.
        self.state = self.state._replace(
            history=shorter,
            foreign=max(len(shorter) - own, 0),
            context_tokens=0,
            counted=0,
            size_after_summary=None,
            resumable={},
        )
        yield Summarized(outcome.text, len(split.older), size)

    def _size(self) -> int:
        """Return the server's last count, plus an estimate of what it has not seen (CHAT-4)."""
        state = self.state
        known = state.context_tokens or self._system_size
        return known + summaries.estimated_tokens(state.history[state.counted :])
