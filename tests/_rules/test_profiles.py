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
        ("developer", GEMMA, {"thinking_budget": 0}, "no thinking_budget; use thinking_level"),
        ("developer", HELIUM, {"thinking_budget": 1}, "other than 0"),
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
        ("developer", FLASH, COMPUTER),
        ("developer", HELIUM, {"tools": [{"urlContext": {}}]}),  # Its list is unconfirmed.
        ("developer", ARGON, {"unary": True, "max_output_tokens": 100_000}),  # As recorded.
    ],
)
def test_let_through(gemini, backend, name, options):
    assert is_sent(gemini, backend, name, options)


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
