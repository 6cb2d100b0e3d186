"""A chat can always go on: a state machine against a server that refuses what Google does."""

import collections
import itertools
import json

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from support import FLASH, LITE, chunk, counts, document, events, model, user

import gemini_ref as g
from gemini_ref.testing import Simulator

BAD_KEY = {"error": {"code": 400, "message": "API key not valid. Please pass a valid API key."}}
GOOD = ("plain", "image", "audio", "raises")
REFUSED = ("huge", "poison", "blocked")
FAULTS = ("refusal", "cut-off calls", "empty", "error", "cut", "bad key", "interrupt")


def results_in(history):
    parts = [part for message in history for part in message["parts"]]
    return [part["functionResponse"] for part in parts if "functionResponse" in part]


def calls_with_results(history):
    """Yield the number of each answered call, or of its edit, and what the model was told."""
    for asked, answered in itertools.pairwise(history):
        calls = [part["functionCall"] for part in asked["parts"] if "functionCall" in part]
        for call, result in zip(calls, results_in([answered]), strict=True):
            assert (call["name"], call.get("id")) == (result["name"], result.get("id"))
            told = result["response"]
            yield told.get("arguments_changed_to", call["args"]).get("number"), told


def picky(gemini, request):
    """Refuse a request for a result in it: for its size, with no reason given, or by a filter."""
    sent = json.dumps(results_in(request.body["contents"]))
    if "HUGE" in sent:
        return gemini.error(400, "The input token count exceeds the maximum.")
    if "POISON" in sent:
        return gemini.error(400, "Request contains an invalid argument.")
    if "BLOCKED" in sent:
        return events({"promptFeedback": {"blockReason": "OTHER"}, "usageMetadata": counts(0)})
    return None


class Machine(RuleBasedStateMachine):
    gemini = None  # One server for all the examples.
    is_approving = False

    @initialize(
        name=st.sampled_from([FLASH, "gemini-2.5-flash-lite"]),
        vertex=st.booleans(),
        summarize_at=st.sampled_from([None, None, 30]),
        summaries_fail=st.booleans(),
        ids=st.booleans(),
    )
    def start(self, name, vertex, summarize_at, summaries_fail, ids):
        self.ids, self.may_run = ids, collections.Counter()
        self.script, self.ran, self.asked_for, self.billed = [], [], {}, 0
        self.earlier_chats = 0
        self.name, self.summarize_at, self.summaries_fail = name, summarize_at, summaries_fail
        self.gemini.answer_with(self.answer)
        make = self.gemini.vertex_client if vertex else self.gemini.client
        self.client = make(max_retries=0)
        self.load([])

    def teardown(self):
        if hasattr(self, "client"):
            self.client.close()

    def load(self, history):
        tools = [self.work, g.tools.manual(self.approve)]
        options = {"max_rounds": 3, "summarize_at": self.summarize_at, "tools": tools}
        self.chat = self.client.chat(self.name, history=history, **options)

    def work(self, number: int):
        self.ran.append(number)
        kind = self.asked_for[number]
        if kind == "interrupt":
            raise KeyboardInterrupt
        if kind == "raises":
            raise KeyError("a password")
        if kind in ("image", "audio"):
            return g.part(b"media", "image/png" if kind == "image" else "audio/mpeg")
        return f"{kind.upper()} {number}"

    def approve(self, number: int):
        assert self.is_approving
        return self.work(number)

    def answer(self, request):
        gemini = self.gemini
        if refusal := picky(gemini, request):
            return refusal
        if request.prompt.startswith("Summarise"):
            step = "refusal" if self.summaries_fail else "text"
        else:
            step = self.script.pop(0) if self.script else "text"
        if step == "bad key":
            self.script.insert(0, step)  # It stays bad until the message has failed.
        if step in ("error", "bad key"):
            return gemini.error(500) if step == "error" else document(BAD_KEY, 400)
        if step == "cut":
            return events(chunk("one", usage=counts(0)), end="drop")
        self.billed += 40
        if step == "cut-off calls":
            return events(chunk([self.call("work", "never")], "MAX_TOKENS", counts(40)))
        if step in ("refusal", "empty"):
            return events(chunk(None, "SAFETY" if step == "refusal" else "STOP", counts(40)))
        if step == "text":
            return events(chunk("Done.", "STOP", counts(40)))
        if step == "interrupt":
            step = [("work", "plain"), ("work", "interrupt"), ("work", "plain")]
        return events(chunk([self.call(*each) for each in step], "STOP", counts(40)))

    def call(self, name, kind):
        """A "twin" has the arguments of the call before it, and a "misfit" has wrong ones."""
        call = {"name": name, "id": str(self.may_run.total())} if self.ids else {"name": name}
        if kind != "twin" or self.asked_for.get(len(self.asked_for) - 1) != "plain":
            self.asked_for[len(self.asked_for)] = "plain" if kind == "twin" else kind
        number = len(self.asked_for) - 1
        self.may_run[number] += 1
        call["args"] = {"figure" if kind == "misfit" else "number": number}
        return {"functionCall": call, "thoughtSignature": "QQ=="}

    def attempt(self, action):
        try:
            action()
        except (g.NetworkError, g.StopError, KeyboardInterrupt):
            pass
        except g.APIError as error:
            assert "REFUSE-" not in error.message  # That would be the simulator's own refusal.
        self.script.clear()

    calls = st.lists(
        st.tuples(st.sampled_from(["work"] * 4 + ["approve"]), st.sampled_from(GOOD * 2 + REFUSED)),
        min_size=1,
        max_size=3,
    )

    @rule(
        script=st.lists(calls | calls | st.sampled_from(FAULTS), max_size=3), stream=st.booleans()
    )
    def send(self, script, stream):
        self.script = list(script)
        if stream:
            self.attempt(lambda: list(self.chat.stream("Hi").iter_text()))
        else:
            self.attempt(lambda: self.chat.send("Hi"))

    @rule(step=calls)
    def leave_at_the_first_result(self, step):
        def leave():
            with self.chat.stream("Hi") as stream:
                next((each for each in stream if isinstance(each, g.ToolResult)), None)

        self.script = [step]
        self.attempt(leave)

    @rule(
        kinds=st.lists(
            st.sampled_from(["plain", "twin", "misfit", "raises"]), min_size=2, max_size=4
        )
    )
    def ask_for_approvals(self, kinds):
        self.script = [[("approve", kind) for kind in kinds]]
        self.attempt(lambda: self.chat.send("Hi"))

    @precondition(lambda self: self.chat.pending_calls)
    @rule(data=st.data(), then=st.sampled_from(["send", "send as JSON", "change the subject"]))
    def decide_what_waits(self, data, then):
        """Take the calls in any order. Run, edit or decline each, and perhaps run it again."""
        results, expected, before = [], [], len(self.ran)
        for call in data.draw(st.permutations(self.chat.pending_calls)):
            how = data.draw(st.sampled_from(["run", "run twice", "edit", "decline"]))
            if how == "decline" and then != "send as JSON":
                results.append(g.tool_result(call, error="Declined."))
                continue
            if how == "edit":
                number = len(self.asked_for)
                self.asked_for[number], self.may_run[number] = "plain", 1
                call = call._replace(args={"number": number})
            expected.append(call.args["number"])
            self.is_approving = True
            results.append(self.chat.run(call))
            assert how != "run twice" or self.chat.run(call) == results[-1]
            self.is_approving = False
        assert self.ran[before:] == expected
        if then == "send as JSON":  # They lose their marks.
            results = json.loads(json.dumps(results))
        self.attempt(lambda: self.chat.send("Hi" if then == "change the subject" else results))

    @precondition(lambda self: self.chat.history and self.chat.history[-1]["role"] == "user")
    @rule()
    def carry_on(self):
        self.attempt(self.chat.send)

    @rule()
    def reload(self):
        self.earlier_chats += self.chat.usage.input_tokens
        self.load(json.loads(json.dumps(self.chat.history)))

    @rule()
    def a_plain_message_is_accepted(self):
        assert self.chat.send("Hello?").text == "Done."

    @invariant()
    def each_tool_ran_once_and_each_request_is_counted_once(self):
        assert collections.Counter(self.ran) <= self.may_run
        assert "never" not in [self.asked_for[number] for number in self.ran]
        assert self.earlier_chats + self.chat.usage.input_tokens == self.billed
        assert "a password" not in json.dumps(self.chat.history)

    @invariant()
    def the_model_is_told_only_what_really_ran(self):
        reported = collections.Counter()
        for number, told in calls_with_results(self.chat.history):
            assert "AssertionError" not in str(told)  # It ran with no approval.
            if "output" in told:
                reported[number] += 1
                assert told["output"] in (
                    "[attachment 1]",
                    f"{self.asked_for[number].upper()} {number}",
                )
        assert reported <= collections.Counter(self.ran)
        assert all("number" in call.args for call in self.chat.pending_calls)

    @precondition(lambda self: self.summarize_at is None or self.summaries_fail)
    @invariant()
    def no_result_is_lost_without_cause(self):
        kept = list(calls_with_results(self.chat.history))
        assert set(self.ran) <= {number for number, _ in kept}
        if sum(self.asked_for[number] in REFUSED for number in self.ran) <= 1:
            good = [n for n in self.ran if self.asked_for[n] in ("plain", "image", "audio")]
            outputs = [number for number, told in kept if "output" in told]
            assert collections.Counter(good) <= collections.Counter(outputs)


def test_a_chat_can_always_go_on():
    with Simulator(keep_requests=False) as Machine.gemini:
        examples = settings.default.max_examples // 3
        run_state_machine_as_test(
            Machine, settings=settings(max_examples=examples, stateful_step_count=12)
        )


def fetch(what: str):
    return what * 3000 if what == "HUGE" else what


@pytest.mark.parametrize("bad", ["HUGE", "POISON", "BLOCKED"])
@pytest.mark.parametrize("reloaded", [False, True])
def test_only_the_refused_result_gives_way(gemini, client, bad, reloaded):
    gemini.answer_with(lambda request: picky(gemini, request) or "Fine.")
    gemini.calls(*[("fetch", {"what": what}) for what in ("a longer, good one", bad, "ok")])
    chat = client.chat(FLASH, tools=[fetch])
    if bad == "POISON":
        with pytest.raises(g.APIError, match="invalid argument"):
            chat.send("Go")
    else:
        assert chat.send("Go").ok == (bad == "HUGE")
    if reloaded:
        chat = client.chat(FLASH, tools=[fetch], history=chat.history)
    assert chat.send("Hello?").ok
    first, second, third = (each["response"] for each in results_in(chat.history))
    assert (first, third) == ({"output": "a longer, good one"}, {"output": "ok"})
    assert "cannot be sent" in second["error"]


def test_many_refused_results_are_found_in_few_requests(gemini, client):
    gemini.answer_with(lambda request: picky(gemini, request) or "Fine.")
    gemini.calls(*[("fetch", {"what": "HUGE"})] * 100)
    assert client.chat(FLASH, tools=[fetch]).send("Go").ok
    assert len(gemini.requests) < 15


@pytest.mark.parametrize(
    "error",
    [
        BAD_KEY["error"],
        {"code": 400, "message": "No image model in your region.", "status": "FAILED_PRECONDITION"},
        {"code": 400, "message": "Some option exceeds its limit."},
        {"code": 400, "message": "Who knows."},
        {"code": 403, "message": "Permission denied."},
    ],
)  # fmt: skip
def test_a_refusal_with_another_cause_costs_no_result(gemini, client, error):
    gemini.call("fetch", what="precious")
    gemini.answer_with(lambda request: document({"error": error}, error["code"]))
    chat = client.chat(FLASH, tools=[fetch])
    for message in ("Go", "Again", None):
        with pytest.raises(g.APIError, match=error["message"]):
            chat.send(message)
    gemini.answer_with(None)
    assert chat.send().ok
    assert results_in(chat.history)[0]["response"] == {"output": "precious"}


@pytest.mark.parametrize(
    "error", [(403, "You do not have permission to access the File x."), (400, "Who knows.")]
)
@pytest.mark.parametrize("reloaded", [False, True])
def test_a_result_that_was_once_accepted_can_give_way_too(gemini, client, error, reloaded):
    gemini.call("fetch", what="EXPIRES")
    chat = client.chat(FLASH, tools=[fetch])
    chat.send("Go")
    gemini.answer_with(lambda request: gemini.error(*error) if b"output" in request.data else "Ok")
    if reloaded:
        chat = client.chat(FLASH, tools=[fetch], history=chat.history)
    assert chat.send("Hello?").ok and "a result of 'fetch' was refused" in chat.repairs[0]


def test_a_refusal_after_output_is_not_about_a_result(gemini, client):
    gemini.call("fetch", what="precious")
    gemini.raw(events(chunk("Well"), {"error": {"code": 400, "message": "Too long."}}))
    with pytest.raises(g.APIError):
        client.chat(FLASH, tools=[fetch]).send("Go")
    assert len(gemini.requests) == 2


CALL = {"functionCall": {"name": "fetch", "args": {"what": "x"}}}
ANSWER = {"functionResponse": {"name": "fetch", "response": {"output": "x"}}}


@pytest.mark.parametrize(
    "history",
    [
        [model(CALL), user(ANSWER), model("Here.")],
        [model("Wait."), model(CALL), user(ANSWER)],
        [model(CALL)],
        [user("Go"), model(CALL), user("Never mind"), model("Fine.")],
        [user("Go"), model(CALL), user(ANSWER, "And this"), model(CALL), user(ANSWER)],
        [{"parts": [{"text": "Go"}]}, model(CALL, CALL), user(ANSWER)],
    ],
)
@pytest.mark.parametrize("vertex", [False, True])
def test_a_trimmed_or_untidy_history_is_mended(gemini, history, vertex):
    gemini.answer_with(lambda request: "Fine.")
    with gemini.vertex_client() if vertex else gemini.client() as client:
        chat = client.chat(LITE, tools=[fetch], history=history)
        assert chat.send("Hello?").ok
        assert client.chat(LITE, history=chat.history).history == chat.history


def test_a_history_is_converted_to_plain_json_or_refused(client):
    def history(value):
        return [user({"text": "a", "partMetadata": {"value": value}})]

    assert client.chat(FLASH, history=history((1, 2.5))).history == history([1, 2.5])
    for bad in (float("nan"), {1}):
        with pytest.raises(g.InvalidRequest, match="JSON"):
            client.chat(FLASH, history=history(bad))


def test_a_history_shares_nothing_with_the_caller_and_a_split_answer_is_joined(client):
    question = {"role": "user", "parts": [{"text": "Q"}]}
    signed = {"text": "A", "thoughtSignature": "c2ln"}
    nested = {"text": "B", "partMetadata": {"k": [1]}}
    text = json.dumps([question, *({"role": "model", "parts": [p]} for p in (signed, nested))])
    given = json.loads(text)
    chat = client.chat(FLASH, history=given)
    assert given == json.loads(text)
    for history in (given, chat.history):
        history[-1]["parts"][-1]["partMetadata"]["k"].clear()
        for message in history:
            message["parts"][0].clear()
    assert chat.history == [question, {"role": "model", "parts": [signed, nested]}]


def test_a_history_that_ends_with_a_question_can_be_carried_on(client):
    chat = client.chat(FLASH, history=[user("Hello?")], summarize_at=1)
    assert chat.send().ok and len(chat.history) == 2


def test_a_result_for_a_call_that_is_already_answered_is_refused(gemini, client):
    chat = client.chat(FLASH, history=[user("Go"), model(CALL), user(ANSWER), model("Done.")])
    with pytest.raises(g.InvalidRequest, match="answers no call"):
        chat.send([ANSWER])
    assert not gemini.requests
