"""Damage to any row of the models, prices and thinking tables is noticed.

Each table's facts are stated here a second time, in another form, and checked through the code that
uses them. Then every value of every row is changed or removed in turn, and the check must fail, or
the table must be refused. To change a fact, change it in both places.
"""

import copy
import datetime
from decimal import Decimal

import pytest
from support import table

import gemini_ref as g
from gemini_ref import pricing, thinking

BACKENDS = {"D": "developer", "V": "vertex"}
REMARKS = {"source", "read", "note", "released", "about", "format"}


def lines(text):
    return [[cell.strip() for cell in line.split("|")] for line in text.strip().splitlines()]


def full(name):
    return name if name.startswith(("gemma", "nano-banana-pro")) else f"gemini-{name}"


# Prices. Ids | back ends | period | input, cached, output | the rest. "-" is an unknown rate.
# q and p are grounding by the query and by the prompt; r is the regional surcharge.
RATES = lines("""
helium 4-hydrogen | DV | | 1.5 0.075 7.5 | q r
4-neon | DV | | 3 0.15 15 | q r
4-argon 4-carbon | DV | ..2026-11-30 | 2 0.1 10 | q r
4-argon 4-carbon | DV | 2026-12-01.. | 4 0.2 20 | q r
3.6-flash 3.7-flash 3.8-flash | DV | ..2026-12-31 | 0.75 0.075 3.75 | q r
3.6-flash 3.7-flash 3.8-flash | DV | 2027-01-01.. | 1.5 0.15 7.5 | q r
3.7-flash | D | 2026-10-07..2026-10-08 | 0.75 0.075 3.75 | q
3.5-flash | V | | 1.5 0.15 9 | q r
3.5-flash | D | ..2026-10-07 | 1.5 0.15 9 | q
3.5-flash | D | 2026-10-08..2026-12-31 | 0.75 0.075 3.75 | q
3.5-flash | D | 2027-01-01.. | 1.5 0.15 7.5 | q
3.5-flash-lite | DV | | 0.3 0.03 2.5 | q r
3.1-flash-lite | DV | | 0.25 0.025 1.5 | q r audio=0.5,0.05
3.1-flash-lite-preview | DV | | 0.25 0.025 1.5 | q audio=0.5,0.05
3-flash-preview | DV | | 0.5 0.05 3 | q audio=1,0.1
3.1-pro-preview 3.1-pro-preview-customtools 3-pro-preview | DV | | 2 0.2 12 | q long=4,0.4,18
2.5-pro | V | | 1.25 0.125 10 | p long=2.5,0.25,15
2.5-pro | D | ..2026-11-30 | 1.25 0.125 10 | p long=2.5,0.25,15
2.5-pro | D | 2026-12-01..2026-12-31 | 0.75 0.075 3.75 |
2.5-pro | D | 2027-01-01.. | 1.5 0.15 7.5 |
2.5-flash | V | | 0.3 0.03 2.5 | p audio=1,0.1
2.5-flash | D | ..2026-11-30 | 0.3 0.03 2.5 | p audio=1,0.1
2.5-flash | D | 2026-12-01.. | 0.3 0.03 2.5 |
2.5-flash-preview-09-2025 | DV | | 0.3 0.03 2.5 | p audio=1,0.1
2.5-flash-lite 2.5-flash-lite-preview-09-2025 | DV | | 0.1 0.01 0.4 | p audio=0.3,0.03
2.0-flash | D | | 0.1 0.025 0.4 | p audio=0.7,0.175
2.0-flash | V | | 0.15 0.0375 0.6 | audio=1,0.25
2.0-flash-lite | DV | | 0.075 - 0.3 |
gemma-4-26b-a4b-it-maas | V | | 0.15 0.015 0.6 |
gemma-4-31b-it gemma-4-26b-a4b-it | DV | | - - - |
nano-banana-3 nano-banana-2.1 | D | | 1.5 - 7.5 | q image=30
nano-banana-3 nano-banana-2.1 | V | | 1.5 0.15 7.5 | q r image=30
3-pro-image 3-pro-image-preview nano-banana-pro-preview | D | | 2 - 12 | q image=120
3-pro-image | V | | 2 0.2 12 | q r image=120
3-pro-image-preview | V | | 2 0.2 12 | q image=120
3.1-flash-image 3.1-flash-image-preview | D | | 0.5 - 3 | q image=60
3.1-flash-image | V | | 0.5 0.05 3 | q r image=60
3.1-flash-image-preview | V | | 0.5 0.05 3 | q image=60
3.1-flash-lite-image | D | | 0.25 - 1.5 | image=30
3.1-flash-lite-image | V | | 0.25 0.025 1.5 | r image=30
2.5-flash-image 2.5-flash-image-preview | DV | | 0.3 - 2.5 | image=30
3.8-flash-tts | DV | ..2026-12-31 | 0.5 - 9 | r speech=9
3.8-flash-tts | DV | 2027-01-01.. | 1 - 18 | r speech=18
3.8-flash-lite-tts | DV | ..2026-12-31 | 0.5 - 6 | r speech=6
3.8-flash-lite-tts | DV | 2027-01-01.. | 1 - 12 | r speech=12
3.1-flash-tts-preview 2.5-pro-tts 2.5-pro-preview-tts | DV | | 1 - 20 | speech=20
2.5-flash-tts 2.5-flash-preview-tts 2.5-flash-lite-preview-tts | DV | | 0.5 - 10 | speech=10
3.5-transcribe | D | | 2 - 12 |
transcribe-1 | D | | 1.25 - 7.5 |
robotics-er-2-preview | DV | ..2026-12-31 | 1 0.1 5 | q
robotics-er-2-preview | DV | 2027-01-01.. | 2 0.2 10 | q
robotics-er-1.5-preview | DV | | 0.3 - 2.5 | audio=1,-
2.5-computer-use-preview-10-2025 | DV | | 1.25 - 10 | long=2.5,-,15
3.8-flash-cyber | V | | 1.5 0.15 7.5 | q r
""")
# Ids | back end | tiers | the cached rate there, as a multiple of the standard one or in dollars.
CACHED_IN_TIER = lines("""
3.1-pro-preview 3.1-pro-preview-customtools 3-flash-preview | D | batch flex | x1
2.5-pro 2.5-flash 2.5-flash-lite | D | batch flex | x1
3.5-flash-lite | D | flex | 0.02
3.5-flash-lite | D | priority | 0.05
3.1-pro-preview 3.1-pro-preview-customtools 3-flash-preview | V | batch flex | -
3-pro-preview 2.5-flash-preview-09-2025 2.5-flash-lite-preview-09-2025 | D | batch flex | -
2.0-flash | D | batch flex | -
""")
NO_FLEX_ON_VERTEX = ["gemini-4-argon", "gemini-4-carbon", "gemini-4-hydrogen", "gemini-4-neon"]
TIERS = {
    "1": ["standard", "unspecified", "ON_DEMAND", "TRAFFIC_TYPE_UNSPECIFIED"],
    "0.5": ["flex", "ON_DEMAND_FLEX", "batch"],
    "1.8": ["priority", "ON_DEMAND_PRIORITY"],
}
KINDS = ["input", "cached", "output", "audio input", "cached audio", "image output", "audio output"]


def charged(prices, model, backend, day, prompt=200_000, **terms):
    """Return the rate of each item, for a request that has some of everything."""
    audio, image = {"modality": "AUDIO", "tokenCount": 1}, {"modality": "IMAGE", "tokenCount": 1}
    usage = {
        "promptTokenCount": prompt,
        "promptTokensDetails": [audio, audio],
        "cachedContentTokenCount": 2,
        "cacheTokensDetails": [audio],
        "candidatesTokenCount": 3,
        "candidatesTokensDetails": [audio, image],
    }
    at = datetime.date.fromisoformat(day)
    cost = pricing.calculate(
        prices, model, usage, at=at, backend=backend, search_queries=2, maps_queries=2, **terms
    )
    items = {item.name: item for item in cost.items}
    return [items[kind].rate for kind in KINDS], [items["search"].amount, items["maps"].amount]


def money(texts, factor="1"):
    return [None if text == "-" else Decimal(text) * Decimal(factor) for text in texts]


def check_rates(prices, models=None):
    for names, backends, period, main, rest in RATES:
        has = dict(word.partition("=")[::2] for word in rest.split())
        first, _, last = period.partition("..")
        for model in map(full, names.split()):
            if models is None or model in models:
                for backend in backends:
                    for day in (first or "2026-07-01", last or "2099-01-01"):
                        check_one_rate(prices, model, BACKENDS[backend], day, main.split(), has)
                    if not first:
                        charged(prices, model, BACKENDS[backend], "2000-01-01")


def check_one_rate(prices, model, backend, day, main, has):
    def listed(main):
        audio = has["audio"].split(",") if "audio" in has else main[:2]
        return [*main, *audio, has.get("image", "-"), has.get("speech", "-")]

    grounding = ["0.028"] * 2 if "q" in has else ["0.035", "0.025"] if "p" in has else "--"
    assert charged(prices, model, backend, day) == (money(listed(main)), money(grounding))
    long = has["long"].split(",") if "long" in has else main
    factor = "1.1" if "r" in has and backend == "vertex" else "1"
    assert charged(prices, model, backend, day, 200_001, location="eu")[0] == money(
        listed(long), factor
    )


def check_tiers(prices, models):
    day, flash = "2026-11-01", "gemini-3.8-flash"
    for factor, spellings in TIERS.items():
        for tier in spellings:
            assert charged(prices, flash, "vertex", day, tier=tier)[0][:1] == money(
                ["0.75"], factor
            )
    assert charged(prices, flash, "vertex", "2026-06-30", location="eu")[0][:1] == money(["0.75"])
    for model in models:
        for letter, backend in BACKENDS.items():
            standard = charged(prices, model, backend, day)[0]
            for tier, factor in (("flex", "0.5"), ("batch", "0.5"), ("priority", "1.8")):
                expected = [rate and rate * Decimal(factor) for rate in standard]
                for names, where, tiers, rate in CACHED_IN_TIER:
                    if model in map(full, names.split()) and where == letter and tier in tiers:
                        for kind in (1, 4):
                            expected[kind] = standard[kind] if rate == "x1" else money([rate])[0]
                if model in NO_FLEX_ON_VERTEX and (backend, tier) == ("vertex", "flex"):
                    expected = [None] * len(KINDS)
                assert charged(prices, model, backend, day, tier=tier)[0] == expected


def check_prices(prices, section, row):
    if section == "rows":
        check_rates(prices, row["models"])
    elif section == "tier_exceptions":
        check_tiers(prices, row["models"])
    else:
        check_tiers(prices, ["gemini-3.5-flash-lite", "gemini-2.5-pro"])
        check_rates(prices, ["gemini-4-neon", "gemini-2.5-flash-lite"])


# Thinking. Ids | what minimal, low, medium, high, xhigh and max send | the default.
SENT = lines("""
3.1-flash-tts 4-tts | - - - - - - | -
3-pro-image 4-pro-preview-image | HIGH HIGH HIGH HIGH HIGH HIGH | HIGH
3.1-flash-lite-image | MINIMAL MINIMAL HIGH HIGH HIGH HIGH | MINIMAL
3.1-flash-image gemma-4-31b-it | MINIMAL MINIMAL HIGH HIGH HIGH HIGH | -
nano-banana-3 nano-banana-2.1 | MINIMAL MINIMAL MEDIUM HIGH HIGH HIGH | -
4-neon 4-hydrogen | LOW LOW MEDIUM HIGH XHIGH XHIGH | HIGH
helium | MINIMAL LOW MEDIUM HIGH XHIGH XHIGH | HIGH
3.1-flash-lite 3.5-flash-lite | MINIMAL LOW MEDIUM HIGH HIGH HIGH | MINIMAL
3-flash-preview | MINIMAL LOW MEDIUM HIGH HIGH HIGH | HIGH
3.5-flash 3.6-flash | MINIMAL LOW MEDIUM HIGH HIGH HIGH | MEDIUM
3.7-flash 3.8-flash 4-argon 4-carbon | LOW LOW MEDIUM HIGH HIGH HIGH | MEDIUM
3.1-pro-preview | LOW LOW MEDIUM HIGH HIGH HIGH | HIGH
flash-latest pro-latest 3.9-flash 5-quartz | LOW LOW MEDIUM HIGH HIGH HIGH | -
2.5-flash 2.5-pro-tts 2.5-pro-image flash-lite-latest gemma-3 | 1024 1024 8192 24576 24576 24576 | -
""")


def check_thinking(content, section=None, row=None):
    def sends(model, **options):
        levels = ("minimal", "low", "medium", "high", "xhigh", "max")
        return [thinking.resolve(content, model, level, **options) for level in levels]

    def config(text):
        if text.isdigit():
            return {"thinkingBudget": int(text)}
        return None if text == "-" else {"thinkingLevel": text}

    for names, values, default in SENT:
        for model in map(full, names.split()):
            assert sends(model) == list(map(config, values.split()))
            assert (thinking.find_row(content, model)["default"] or "-") == default
    assert sends("alias", force="level") == sends("gemini-5-quartz")
    assert sends("gemini-3.8-flash", force="budget") == sends("alias")


# Models. Ids | back ends | limits | levels | what it takes (? is in doubt) | server, retirement.
PROFILES = lines("""
helium | DV | long | ALL XHIGH | zero office few-tools ?sampling ?thinking_budget ?prefill |
4-neon 4-hydrogen | DV | long | LOW MEDIUM HIGH XHIGH | computer |
4-carbon | DV | long | LOW MEDIUM HIGH | computer |
4-argon | D | long | LOW MEDIUM HIGH | computer ?prefill | - 2026-12-15
4-argon | V | long | LOW MEDIUM HIGH | computer ?prefill | - 2027-10-13
3.8-flash | D | | LOW MEDIUM HIGH | computer cache |
3.8-flash | V | | LOW MEDIUM HIGH | computer cache | - 2027-09-02
3.7-flash | D | | LOW MEDIUM HIGH | computer cache | gemini-3.8-flash -
3.7-flash | V | | LOW MEDIUM HIGH | computer cache | - 2027-01-28
3.6-flash | D | | ALL | computer cache |
3.5-flash-lite | D | | ALL | computer cache budget |
3.6-flash | V | | ALL | computer cache | - 2027-01-28
3.5-flash-lite | V | | ALL | computer cache budget zero | - 2027-07-21
3.5-flash | D | | ALL | computer cache | gemini-3.6-flash -
3.5-flash | V | | ALL | computer cache sampling budget zero prefill penalties | - 2027-05-19
3.1-flash-lite | D | | ALL | cache sampling budget zero prefill | - 2027-05-07
3.1-flash-lite | V | | ALL | cache sampling budget zero prefill penalties | - 2027-05-07
3.1-pro-preview | D | | LOW MEDIUM HIGH | cache sampling budget prefill |
3.1-pro-preview-customtools | D | | LOW MEDIUM HIGH | cache sampling budget prefill |
3.1-pro-preview | V | | LOW MEDIUM HIGH | cache sampling budget zero prefill penalties |
3.1-pro-preview-customtools | V | | LOW MEDIUM HIGH | cache sampling budget zero prefill penalties |
3-flash-preview | D | | ALL | computer cache sampling budget zero prefill |
3-flash-preview | V | | ALL | computer cache sampling budget zero prefill penalties |
2.5-pro | D | | LOW MEDIUM HIGH | old computer cache sampling budget zero |
2.5-pro | V | | | old cache sampling budget=128,32768 prefill penalties | - 2026-10-20
2.5-flash | D | | ALL | old computer cache sampling budget |
2.5-flash | V | | | old cache sampling budget=1,24576 zero prefill penalties | - 2026-10-20
2.5-flash-lite | D | | | old cache sampling budget=512,24576 zero prefill |
2.5-flash-lite | V | | | old cache sampling budget=512,24576 zero prefill penalties | - 2026-10-20
gemma-4-31b-it gemma-4-26b-a4b-it | D | gemma | MINIMAL HIGH | old cache sampling prefill |
gemma-4-31b-it | V | gemma | MINIMAL HIGH | old cache sampling prefill penalties |
gemma-4-26b-a4b-it | V | gemma | MINIMAL HIGH | old cache sampling prefill penalties |
""")
MEDIA = ("image/png", "image/jpeg", "image/webp", "application/pdf", "text/plain")
OFFICE = tuple(
    f"application/vnd.openxmlformats-officedocument.{kind}"
    for kind in ("wordprocessingml.document", "spreadsheetml.sheet", "presentationml.presentation")
)


def expected_profile(model, size, levels, takes, fate):
    has = dict(word.partition("=")[::2] for word in takes.split())
    served_by, retires = (None if word == "-" else word for word in (fate or "- -").split())
    tools = ("googleSearch", "googleMaps", "urlContext", "codeExecution", "fileSearch")
    profile = g.Profile(
        id=model,
        known=True,
        signed_calls="old" not in has,
        input_limit=1_048_576,
        output_limit=65_536,
        hosted_tools=tools,
        lacks_tools=("computerUse",),
        thinking_levels=tuple(levels.replace("ALL", "MINIMAL LOW MEDIUM HIGH").split()),
        sampling="sampling" in has,
        penalties="penalties" in has,
        thinking_budget="budget" in has,
        zero_budget="zero" in has,
        budget_range=tuple(map(int, has["budget"].split(","))) if has.get("budget") else None,
        explicit_cache="cache" in has,
        prefill="prefill" in has,
        result_media=() if "old" in has else MEDIA,
        served_by=served_by,
        retires=retires,
        unconfirmed=tuple(word[1:] for word in has if word.startswith("?")),
    )
    hops = {"streamed": 65_536, "unary": 32_768}
    changes = {
        "computer": {"hosted_tools": (*tools, "computerUse"), "lacks_tools": ()},
        "few-tools": {"hosted_tools": ("googleSearch", "computerUse"), "lacks_tools": ()},
        "office": {"result_media": MEDIA + OFFICE},
        "long": {"output_limit": 1_048_576, "shared_window": True, "hop_limit": hops},
        "gemma": {
            "input_limit": 262_144,
            "output_limit": 32_768,
            "inputs": ("text", "image"),
            "hosted_tools": (),
            "lacks_tools": ("googleSearch",),
        },
    }
    for word in (*has, size):
        profile = profile._replace(**changes.get(word, {}))
    return profile


def check_models(content, section=None, row=None):
    if section == "rows":  # Loading only the rows that matter keeps the sweep quick.
        wanted = (row["id"], f"{row['id']}x", *row["served_by"].values())
        content = {**content, "rows": [r for r in content["rows"] if r.get("id") in wanted]}
    tables = g.Tables(models=content)
    for names, backends, *facts in PROFILES:
        for model in map(full, names.split()):
            if section != "rows" or model == row["id"]:
                for backend in backends:
                    found = g.profile(model, backend=BACKENDS[backend], tables=tables)
                    assert found == expected_profile(model, *facts)
    assert content["default"] == "gemini-3.8-flash"
    assert g.profile("alias", tables=tables) == g.Profile(
        "alias", False, True, 1_000_000, result_media=MEDIA
    )


def test_the_tables_say_what_is_stated_here_and_have_no_other_model():
    prices = table("prices")
    check_rates(prices)
    check_tiers(prices, [row["id"] for row in table("models")["rows"]])
    stated = {(full(n), BACKENDS[b]) for ns, bs, *_ in RATES for n in ns.split() for b in bs}
    rows = prices["rows"]
    assert stated == {(m, b) for row in rows for m in row["models"] for b in row["backends"]}
    check_thinking(table("thinking"))
    check_models(table("models"))
    stated = {full(name) for names, *_ in PROFILES for name in names.split()}
    assert stated == {row["id"] for row in table("models")["rows"]}


# The sweep.

SCALES = list(table("thinking")["scales"])
IN_PLACE_OF_NULL = {
    "from": "2026-08-01",
    "before": "2028-01-01",
    "grounding": "per-query",
    "rate": "1",
    "scale": "budget",
    "default": "LOW",
    "hop_limit": {"streamed": 1, "unary": 1},
    "budget_range": [1, 2],
}
SWAPS = {
    "developer": "vertex",
    "vertex": "developer",
    "queries": "prompts",
    "prompts": "queries",
    "per-query": "per-prompt",
    "per-prompt": "per-query",
    "budget": "low-to-high",
    "MINIMAL": "LOW",
    "LOW": "MEDIUM",
    "MEDIUM": "HIGH",
    "HIGH": "XHIGH",
    "XHIGH": "HIGH",
}


def wrong_values(key, value):
    """Return what might stand in place of a value, as plausibly as can be."""
    if value is None:
        return [IN_PLACE_OF_NULL[key]]
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int):
        return [value - 1, value + 1]
    if key == "scale":
        return [name for name in SCALES if name != value]
    if value[:3] == "202":
        day = datetime.date.fromisoformat(value)
        return [str(day + datetime.timedelta(days)) for days in (-1, 1)]
    if value.replace(".", "").isdigit():
        return [str(Decimal(value) + Decimal("0.001"))]
    return [SWAPS.get(value, value + "x")]


def damaged(value, key=None):
    """Yield copies of `value` with one thing wrong in each, and the path to that thing."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield (index, "removed"), value[:index] + value[index + 1 :]
            for path, wrong in damaged(item, key):
                yield (index, *path), [*value[:index], wrong, *value[index + 1 :]]
    elif isinstance(value, dict):
        for name in sorted(value.keys() - REMARKS - {"unconfirmed"}):
            for path, wrong in damaged(value[name], name):
                yield (name, *path), {**value, name: wrong}
    else:
        yield from (((wrong,), wrong) for wrong in wrong_values(key, value))


def has_no_effect(name, row, path):
    """Whether the damage changes nothing that a request could show."""
    if name == "thinking":
        return path[0] == "name"
    if name == "prices" and path[0] == "name":
        return row["name"] == "standard"  # No exception refers to this tier.
    if name == "prices" and path[0] == "regional":
        return row["backends"] == ["developer"] or not row["rates"]
    return False


def each_damage(name, content):
    """Yield (the section, its sound row, where the damage is, the damaged table)."""
    for section in sorted(content.keys() - REMARKS):
        rows = content[section]
        if isinstance(rows, list) and isinstance(rows[0], dict):
            for index, row in enumerate(rows):
                before, after = rows[:index], rows[index + 1 :]
                yield section, row, (index, "removed"), {**content, section: before + after}
                for path, wrong in damaged(row):
                    if not has_no_effect(name, row, path):
                        changed = {**content, section: [*before, wrong, *after]}
                        yield section, row, (index, *path), changed
        else:
            for path, wrong in damaged(rows, section):
                yield section, None, path, {**content, section: wrong}


@pytest.mark.parametrize(
    ("name", "check"),
    [("prices", check_prices), ("thinking", check_thinking), ("models", check_models)],
)
def test_any_damage_is_noticed(name, check):
    content, tried, unnoticed = table(name), 0, []
    sound, passed = copy.deepcopy(content), []
    for section, row, path, wrong in each_damage(name, content):
        if (section, row) not in passed:
            check(content, section, row)  # So a failure below is due to the damage.
            passed.append((section, row))
        tried += 1
        try:
            check(wrong, section, row)
            g.Tables(**{name: wrong})
        except (AssertionError, g.InvalidRequest, ValueError, KeyError):
            continue
        unnoticed.append((section, *path))
    assert content == sound and tried > 10 * len(content["rows"])
    assert not unnoticed
