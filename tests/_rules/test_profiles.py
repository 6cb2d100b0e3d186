"""What is refused before sending, and what must not be."""

import pytest
from support import ARGON, FLASH, LITE, counts, model, user

import gemini_ref as g

PRO, GEMMA, HELIUM = "gemini-3.1-pro-preview", "gemma-4-31b-it", "gemini-helium"
PREFILL = {"contents": [user("Count."), model("1, 2,")]}
PENALTY = {"generation_config": {"frequency_penalty": 0.5}}
COMPUTER = {"tools": [{"computer_use": {"environment": "ENVIRONMENT_BROWSER"}}]}


def native(**thinking):
    return {"generation_config": {"thinkingConfig": thinking}}


def is_sent(gemini, backend, name, options):
    connect = gemini.vertex_client if backend == "vertex" else gemini.client
    gemini.error(418)
    with connect() as client, pytest.raises(g.APIError):
        client.generate(name, **{"contents": "Hi", **options})
    return len(gemini.requests) == 1


@pytest.mark.parametrize(
    ("backend", "name", "options", "cause"),
    [
        ("developer", FLASH, PREFILL, "end with a user message"),
        ("developer", "gemini-2.5-flash", PREFILL, "end with a user message"),
        ("developer", "gemini-2.5-flash", {"thinking_budget": 0}, "thinking_budget of 0"),
        ("developer", PRO, native(thinking_budget=0), "thinking_budget of 0"),
        ("vertex", "gemini-2.5-pro", {"thinking_budget": 0}, "thinking_budget of 0"),
        ("developer", "gemini-2.5-flash-lite", {"thinking_budget": 511}, "from 512 to 24,576"),
        ("vertex", "gemini-2.5-pro", {"thinking_budget": 32_769}, "from 128 to 32,768"),
        ("vertex", "gemini-2.5-pro", {"thinking_budget": 1}, "from 128 to 32,768"),
        ("developer", GEMMA, {"thinking_budget": 0}, "no thinking_budget; use thinking_level"),
        ("developer", "gemini-3.5-flash-lite", {"thinking_budget": 0}, "thinking_budget of 0"),
        ("developer", HELIUM, PENALTY, "remove frequencyPenalty"),
        ("developer", ARGON, {"temperature": 1}, "remove temperature"),
        ("developer", FLASH, native(thinkingLevel="minimal"), "use the option thinking_level"),
        ("developer", LITE, PENALTY, "remove frequencyPenalty"),
        ("vertex", FLASH, PENALTY, "remove frequencyPenalty"),
        ("developer", LITE, COMPUTER, "hosted tool computerUse"),
        ("developer", GEMMA, {"tools": [{"googleSearch": {}}]}, "hosted tool googleSearch"),
    ],
)
def test_refused_unless_told_not_to(gemini, backend, name, options, cause):
    with pytest.raises(g.InvalidRequest, match=cause):
        is_sent(gemini, backend, name, options)
    assert not gemini.requests
    assert is_sent(gemini, backend, name, {**options, "strict": False})


@pytest.mark.parametrize(
    ("backend", "name", "options"),
    [
        ("developer", LITE, PREFILL),
        ("developer", "alias", {**PREFILL, **PENALTY, **COMPUTER}),
        ("developer", HELIUM, {"thinking_budget": 0}),
        ("vertex", PRO, {"thinking_budget": 0}),
        ("vertex", "gemini-2.5-flash", {"thinking_budget": 0}),
        ("vertex", "gemini-2.5-pro", {"thinking_budget": -1}),
        ("vertex", "gemini-2.5-pro", {"thinking_budget": 128}),
        ("vertex", "gemini-2.5-pro", {"thinking_level": "low", "thinking_force": "level"}),
        ("developer", FLASH, native(thinking_level="low")),
        ("vertex", LITE, PENALTY),
        (
            "developer",
            FLASH,
            {"generation_config": {"presencePenalty": 0, "frequency_penalty": 0.0}},
        ),
        ("developer", "gemini-3.5-flash-lite", {"thinking_budget": 512}),
        ("developer", HELIUM, {"thinking_budget": 1, "temperature": 1, **PREFILL}),  # Unconfirmed.
        ("vertex", ARGON, PREFILL),  # So is this.
        ("developer", FLASH, COMPUTER),
        ("developer", HELIUM, {"tools": [{"urlContext": {}}]}),  # Its list is unconfirmed.
        ("developer", ARGON, {"unary": True, "max_output_tokens": 100_000}),  # As recorded.
    ],
)
def test_let_through(gemini, backend, name, options):
    assert is_sent(gemini, backend, name, options)


@pytest.mark.parametrize(
    ("fact", "options"),
    [
        ({"output_limit": 5}, {"max_output_tokens": 6}),
        ({"inputs": ["text"]}, {"contents": g.part(b"x", "image/png")}),
        ({"thinking_levels": ["HIGH"]}, native(thinkingLevel="LOW")),
        ({"sampling": False}, {"top_k": 1}),
        ({"sampling": False}, PENALTY),
        ({"penalties": False}, PENALTY),
        ({"thinking_budget": False}, {"thinking_budget": 1}),
        ({"thinking_budget": False}, {"thinking_budget": 0}),
        ({"zero_budget": False}, {"thinking_budget": 0}),
        ({"budget_range": [5, 6]}, {"thinking_budget": 7}),
        ({"explicit_cache": False}, {"cached_content": "cachedContents/a"}),
        ({"prefill": False}, PREFILL),
        ({"hosted_tools": []}, COMPUTER),
    ],
)
def test_a_fact_refuses_only_if_it_is_confirmed(gemini, fact, options):
    def connect(**row):
        rows = [{"id": "next", **row}]
        return gemini.client(
            tables=g.Tables(models={"format": 1, "extends": "bundled", "rows": rows})
        )

    options = {"contents": "Hi", **options}
    with pytest.raises(g.InvalidRequest, match="strict=False"):
        connect(**fact).stream("next", **options)
    connect().stream("next", **options)
    connect(**fact, unconfirmed=list(fact)).stream("next", **options)
    connect(by_backend={"developer": {**fact, "unconfirmed": list(fact)}}).stream("next", **options)
    with pytest.raises(g.InvalidRequest, match="strict=False"):
        connect(by_backend={"developer": fact}, unconfirmed=list(fact)).stream("next", **options)


@pytest.mark.parametrize("alias", ["flash", "flash-lite", "pro"])
def test_the_simulator_answers_an_alias_as_the_model_behind_it(client, alias):
    reply = client.generate(f"models/gemini-{alias}-latest", "Hi")
    behind = reply.raw["modelVersion"]
    assert g.profile(behind).known and reply.cost() == g.cost(behind, reply.usage_metadata[0])


def test_a_refusal_says_that_a_budget_of_0_would_pass(gemini):
    rows = [{"id": "next", "thinking_budget": False, "zero_budget": True}]
    client = gemini.client(
        tables=g.Tables(models={"format": 1, "extends": "bundled", "rows": rows})
    )
    with pytest.raises(g.InvalidRequest, match="no thinking_budget other than 0"):
        client.generate("next", "Hi", thinking_budget=1)


def test_a_history_that_ends_with_the_model_can_be_counted(gemini, client):
    client.count_tokens(FLASH, PREFILL["contents"])
    assert gemini.requests[0].path.endswith(":countTokens")


@pytest.mark.parametrize("wrong", [None, 3.8, b"gemini", [FLASH], {"name": FLASH}])
@pytest.mark.parametrize(
    "call", [g.profile, g.thinking_config, lambda name: g.cost(name, counts(1))]
)
def test_a_model_that_is_no_string_is_named(call, wrong):
    with pytest.raises(g.InvalidRequest, match="a model id must be a string"):
        call(wrong)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: g.profile(FLASH, backend=["vertex"]), "backend must be"),
        (lambda: g.profile(FLASH, tables={}), "must be a Tables"),
        (lambda: g.cost(FLASH, {}, tables="prices.json"), "must be a Tables"),
        (lambda: g.thinking_config(FLASH, tables=None), "must be a Tables"),
        (lambda: g.thinking_config(FLASH, ["low"]), "unknown thinking level"),
        (lambda: g.thinking_config(FLASH, include_thoughts="no"), "True or False"),
        (lambda: g.Tables(prices=5), "must be a JSON object"),
    ],
)
def test_other_bad_arguments_are_named(call, cause):
    with pytest.raises(g.InvalidRequest, match=cause):
        call()
