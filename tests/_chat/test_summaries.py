"""CHAT-4 and CHAT-5: when a summary is bought, what it replaces, and what a failed one costs."""

import contextlib

import pytest
from support import ARGON, FLASH, chunk, counts, events, model, user

import gemini_ref as g

CALL = model({"functionCall": {"name": "look", "args": {}}})
RESULT = user({"functionResponse": {"name": "look", "response": {"output": 1}}})
IMAGE = g.part(b"x" * 1_000_000, "image/png")


def is_summary(request):
    return request.prompt.startswith("Summarise")


def test_one_long_task_is_summarised_between_its_rounds(gemini, client):
    def read(page: int) -> str:
        return "word " * 1200

    def answer(request):
        if is_summary(request):
            return "Read so far."
        sizes.append(len(request.data) // 4)
        return gemini.call("read", page=len(sizes)) if len(sizes) < 20 else "The end."

    sizes = []
    gemini.answer_with(answer)
    chat = client.chat(FLASH, tools=[read], summarize_at=5000)
    seen = list(chat.stream("Read the book"))
    assert seen[-1].reply.text == "The end." and max(sizes) < 5500
    summaries = [each for each in seen if isinstance(each, g.Summarized)]
    assert 3 <= len(summaries) <= 9 and all(each.context_tokens >= 5000 for each in summaries)
    assert "Read so far." not in [each.text for each in seen if isinstance(each, g.Text)]
    assert chat.history[1:3] == [model("Read so far."), user("Read the book")]
    assert b"skip_thought" not in b"".join(request.data for request in gemini.requests)


@pytest.mark.parametrize("task_tokens", [950, 2000])
@pytest.mark.parametrize("reloaded", [False, True])
def test_a_large_task_is_not_summarised_in_every_round(gemini, client, reloaded, task_tokens):
    def load(history):
        return client.chat(FLASH, tools=[{"name": "step"}], history=history, summarize_at=1000)

    gemini.answer_with(lambda request: "Fine." if is_summary(request) else gemini.call("step"))
    chat = load([])
    chat.send("word" * task_tokens)
    for _ in range(8):
        if reloaded:
            chat = load(chat.history)
        chat.send([g.tool_result(call, "done") for call in chat.pending_calls])
    assert 1 <= sum(map(is_summary, gemini.requests)) <= 2


@pytest.mark.parametrize("reloaded", [False, True])
@pytest.mark.parametrize("summary", ["good", "fails", "too long"])
def test_summaries_fire_and_are_not_bought_for_every_message(gemini, client, reloaded, summary):
    def answer(request):
        if not is_summary(request):
            return "Ok."
        reason = "RECITATION" if summary == "fails" else "STOP"
        return gemini.reply("word " * (1000 if summary == "too long" else 5), finish_reason=reason)

    gemini.answer_with(answer)
    chat = client.chat(FLASH, summarize_at=1000)
    for number in range(24):
        if reloaded:
            chat = client.chat(FLASH, history=chat.history, summarize_at=1000)
        assert chat.send(f"{number} " + "word " * 100).ok
    assert 1 <= sum(map(is_summary, gemini.requests)) <= 8
    assert (len(chat.history) == 48) == (summary == "fails")


def test_a_summary_is_never_shown_as_the_partial_answer(gemini, client):
    def answer(request):
        if is_summary(request):
            partials.append(stream.partial)
            return gemini.cut("SUMMARY")
        return gemini.error(400)

    partials = []
    gemini.answer_with(answer)
    chat = client.chat(FLASH, history=[user("Hi"), model("Ok.")], summarize_at=1, max_retries=0)
    stream = chat.stream("More")
    with pytest.raises(g.APIError):
        stream.read()
    assert partials == [None] and stream.partial is None


def test_a_summary_keeps_the_settings_that_are_not_about_the_answer(gemini, client):
    settings = {"HARM_CATEGORY_HARASSMENT": "BLOCK_NONE"}
    kept = {"safety_settings": settings, "labels": {"team": "a"}, "service_tier": "flex"}
    history = [user("Hi"), model("Ok.")]
    chat = client.chat(FLASH, history=history, summarize_at=1, system="s", max_tokens=999, **kept)
    chat.send("More")
    summary, answer = (request.body for request in gemini.requests)
    for name in ("safetySettings", "labels", "serviceTier", "systemInstruction"):
        assert summary[name] == answer[name]
    assert "generationConfig" not in summary and summary["contents"][-1]["role"] == "user"


def test_a_summary_still_refers_to_the_cache(gemini, client):
    cache = client.caches.create(FLASH, "A manual")
    history = [user("Hi"), model("Ok.")]
    client.chat(FLASH, history=history, summarize_at=1, cached_content=cache).send("More")
    assert [request.body["cachedContent"] for request in gemini.requests[1:]] == [cache["name"]] * 2


def test_the_pause_after_a_failed_summary_doubles(gemini, client):
    def answer(request):
        if not is_summary(request):
            return "Ok."
        tried_at.append(len(chat.history))
        return gemini.reply(finish_reason="SAFETY")

    tried_at = []
    gemini.answer_with(answer)
    chat = client.chat(FLASH, summarize_at=1)
    for number in range(31):
        chat.send(f"Message {number}")
    assert tried_at == [2, 10, 26, 58]


def test_a_token_goes_stale_with_a_summary(gemini, client):
    chat = client.chat(ARGON, history=[user("Hi"), CALL, RESULT], summarize_at=1)
    gemini.raw(events(chunk("Half", "MAX_TOKENS", token="VDE=")))
    token = chat.send().continuation_token  # One step is too little to summarise in mid-task.
    gemini.reply("A summary.")
    gemini.error(429)
    with pytest.raises(g.APIError):
        chat.send("Something else")
    with pytest.raises(g.InvalidRequest, match="does not hold"):
        chat.send(continuation_token=token)


def test_calls_that_a_summary_has_replaced_are_not_open(gemini, client):
    gemini.call("ask")
    chat = client.chat(FLASH, tools=[{"name": "ask"}], summarize_at=1)
    results = [g.tool_result(call, 1) for call in chat.send("Go").tool_calls]
    gemini.answer_with(lambda request: "In short." if is_summary(request) else gemini.error(429))
    for contents in (results, "Never mind"):
        with pytest.raises(g.APIError):
            chat.send(contents)
    gemini.answer_with(None)
    assert len(chat.history) == 2 and not chat.pending_calls and chat.send("Hello?").ok


def summary_before(chat, contents="More"):
    """Send a message, and return the event of the summary that came first, or None."""
    return next((each for each in [*chat.stream(contents)] if isinstance(each, g.Summarized)), None)


@pytest.mark.parametrize(
    ("part", "tokens"),
    [
        ({"text": "word" * 500}, pytest.approx(500, abs=1)),
        ({"text": "日" * 1000}, pytest.approx(750, abs=1)),
        (g.part(b"x" * 12_000, "text/plain"), 3000),
        (g.part(b"1" * 12_000, "application/json"), 3000),
        ({"executableCode": {"code": "word" * 500}}, pytest.approx(500, abs=20)),
        (IMAGE, 1000),
        (g.part("https://example.com/a.pdf"), 1000),
        # A minute at 128 kbit/s, and Google counts 32 tokens a second.
        (g.part(b"x" * 960_000, "audio/mpeg"), pytest.approx(60 * 32, rel=0.1)),
        (g.tool_result(g.ToolCall("look", {}), [IMAGE, "word" * 500]), pytest.approx(1500, abs=20)),
    ],
    ids=["text", "not ASCII", "text file", "JSON", "code", "image", "uri", "audio", "result"],
)
def test_the_size_of_a_loaded_history_is_estimated(client, part, tokens):
    def size(*history):
        chat = client.chat(FLASH, history=[user("Hi"), *history, model("Ok.")], summarize_at=1)
        return summary_before(chat).context_tokens

    if "functionResponse" in part:
        assert size(CALL, user(part)) - size(CALL, RESULT) == tokens
    else:
        assert size(user("See", part)) - size(user("See")) == tokens


def test_the_system_instruction_counts_towards_the_size(client):
    def size(**options):
        chat = client.chat(FLASH, history=[user("Hi"), model("Ok.")], summarize_at=1, **options)
        return summary_before(chat).context_tokens

    assert size(system="word" * 500) - size() == pytest.approx(500, abs=1)


@pytest.mark.parametrize(
    ("left", "due_at"), [(100, 1000), (900, 1150), (999, 1249), (1000, 1501), (3000, 3501)]
)
def test_the_context_must_grow_before_the_next_summary(gemini, client, left, due_at):
    """By a quarter of the mark, or by over half of it if the last summary did not get below it."""
    chat = client.chat(FLASH, summarize_at=1000)
    assert chat.context_tokens == 0
    gemini.reply("Ok.", usage=counts(1000))
    chat.send("Hi")
    gemini.reply("In short.")
    for size in (left, due_at - 1, due_at):
        gemini.reply("Ok.", usage=counts(size))
    summaries = [summary_before(chat) for _ in range(4)]
    assert [each and each.context_tokens for each in summaries] == [1000, None, None, due_at]


@pytest.fixture
def earlier(gemini, client):
    """The two messages that a summary leaves."""
    gemini.answer_with(lambda request: "Fine.")
    chat = client.chat(FLASH, history=[user("Hi"), model("Ok.")], summarize_at=1)
    chat.send("More")
    return chat.history[:2]


@pytest.mark.parametrize("large", ["task", "answer"])
def test_a_reloaded_chat_knows_how_much_its_last_summary_left(client, earlier, large):
    text = "word" * 2000
    exchange = [user(text), model("Ok.")] if large == "task" else [user("Hi"), model(text)]
    chat = client.chat(
        FLASH, history=[*earlier, *exchange, user("And?"), model("Ok.")], summarize_at=1000
    )
    assert bool(summary_before(chat)) == (large == "answer")


@pytest.mark.parametrize("after_a_summary", [False, True])
@pytest.mark.parametrize("notes", [[], [user("A note")]])
def test_a_summary_needs_something_to_replace(client, earlier, after_a_summary, notes):
    older = [*earlier * after_a_summary, *notes]
    chat = client.chat(FLASH, history=[*older, user("Task"), CALL, RESULT], summarize_at=1)
    summary = summary_before(chat, None)
    assert (summary and summary.messages) == (len(older) + 1 if notes else None)
    assert chat.history[-4:-1] == [user("Task"), CALL, RESULT]


def test_a_step_of_a_trimmed_history_can_be_summarised(gemini, client):
    gemini.answer_with(lambda request: "Fine.")
    step = [CALL, RESULT]
    chat = client.chat(FLASH, history=[model("Hello."), *step * 3], summarize_at=1)
    assert chat.send().ok and chat.history[1] == model("Fine.") and chat.history[3:5] == step
    assert chat.history[2]["role"] == "user"


@pytest.mark.parametrize(
    ("parts", "finish", "reason"),
    [
        ([{"text": "Let me look."}, *CALL["parts"]], "STOP", "called a tool"),
        ([{"text": " "}, g.part(b"x", "image/png")], "STOP", "no text"),
        ([{"text": "In sh"}], "RECITATION", "RECITATION"),
        ([{"text": "In sh"}], None, "ended before"),
    ],
)
def test_what_is_no_summary_replaces_nothing_and_the_log_says_why(
    gemini, client, caplog, parts, finish, reason
):
    gemini.raw(events(chunk(parts, finish)))
    chat = client.chat(
        FLASH, history=[user("Keep this."), model("Ok.")], summarize_at=1, max_retries=0
    )
    assert chat.send("More").ok and chat.history[0] == user("Keep this.")
    (warning,) = caplog.messages
    assert reason in warning


def test_a_failed_summary_pauses_its_own_conversation_and_no_other(gemini, client):
    def chat_about(topic):
        return client.chat(FLASH, history=[user(topic), model("Ok.")], summarize_at=1)

    gemini.reply(finish_reason="SAFETY")
    assert not summary_before(chat_about("Poison"))
    assert not summary_before(chat_about("Poison"))
    assert summary_before(chat_about("Roses"))


def test_a_summary_follows_its_hops_though_the_answers_do_not(gemini, client):
    gemini.raw(events(chunk("In ", "CONTINUATION", token="VDE=")))
    gemini.raw(events(chunk("short.", "STOP")))
    history = [user("Hi"), model("Ok.")]
    chat = client.chat(ARGON, history=history, summarize_at=1, automatic_continuation=False)
    assert summary_before(chat).summary == "In short."


def test_a_summary_that_was_cut_off_cannot_be_resumed_as_an_answer(gemini, client):
    chat = client.chat(ARGON, summarize_at=1)
    chat.send("Hi")
    gemini.raw(events(chunk("In sh", "MAX_TOKENS", token="VDE=")))
    gemini.error(429)
    with pytest.raises(g.APIError):
        chat.send("More")
    with pytest.raises(g.InvalidRequest, match="does not hold") as refused:
        chat.send(continuation_token="VDE=")
    assert refused.value.option == "continuation_token"


def test_after_a_summary_the_size_is_estimated_until_the_server_counts_again(gemini, client):
    chat = client.chat(FLASH, summarize_at=1000)
    gemini.reply("Ok.", usage=counts(9000))
    chat.send("Hi")
    gemini.reply("In short.")
    gemini.error(429)
    with pytest.raises(g.APIError):
        chat.send("More")
    assert chat.context_tokens == 0
    for text in ("Ok.", "word" * 2000):
        gemini.raw(events(chunk(text, "STOP")))  # It has no counts.
        chat.send("More")
    reloaded = client.chat(FLASH, history=chat.history, summarize_at=1)
    assert summary_before(chat).context_tokens == summary_before(reloaded).context_tokens


@pytest.mark.parametrize("answered_here", [False, True])
def test_a_summary_keeps_track_of_whose_signatures_are_left(gemini, client, answered_here):
    """CHAT-2: they are suspects only until this back end has answered."""

    def answer(request):
        if is_summary(request):
            return "In short."
        return gemini.error(400) if b"b2xk" in request.data else "Fine."

    signed = model({"text": "Ok.", "thoughtSignature": "b2xk"})
    history = [user("Hi"), signed] * 4
    chat = client.chat(FLASH, history=history, summarize_at=1000 if answered_here else 1)
    if answered_here:
        gemini.raw(events(chunk(signed["parts"], "STOP", counts(1000))))
        chat.send("Hi")
    gemini.answer_with(answer)
    with pytest.raises(g.APIError) if answered_here else contextlib.nullcontext():
        chat.send("More")
    assert chat.history[1] == model("In short.") and bool(chat.repairs) != answered_here
