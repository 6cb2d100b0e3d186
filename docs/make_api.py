"""Writes docs/api.md from the docstrings of the public names."""

import inspect
import re
import sys
import textwrap
from pathlib import Path

DOCS = Path(__file__).resolve().parent
sys.path.insert(0, str(DOCS.parent))

import gemini_ref as g  # noqa: E402
from gemini_ref import testing  # noqa: E402

HEAD = """# API reference

Every public name, with its docstring. `g` stands for `import gemini_ref as g`. This page is made by
`python docs/make_api.py`; to change it, change the docstring.
"""
SECTIONS = {
    "The client": "Client Options part",
    "Replies": "Reply Stop ToolCall Usage Cost Citation Source Media",
    "Streams and chats": "Stream Chat tool_result",
    "Events": "Text Thought Part Progress Checkpoint ToolResult Summarized Done",
    "Jobs": "Job JobResult JobProgress Plan",
    "Errors": """GeminiError InvalidRequest APIError NetworkError ProtocolError SchemaError
        StopError ToolError JobStopped""",
    "Tables": "Tables Profile profile cost thinking_config",
}
MODULES = (g.tools, testing, g.wire, g.sse, g.response, g.thinking, g.pricing)
UNDOCUMENTED = {"Event", "__version__"}  # A union of the events, and a string.


def entries():
    """Yield each section's title, and its names with their objects."""
    for title, names in SECTIONS.items():
        found = [(f"g.{name}", getattr(g, name)) for name in names.split()]
        if title == "The client":
            with g.Client("unused", "http://127.0.0.1") as client:
                for name in ("caches", "files", "models"):
                    found.append((f"client.{name}", type(getattr(client, name))))
        yield title, found
    for module in MODULES:
        short = module.__name__.rpartition(".")[2]
        names = getattr(module, "__all__", None) or [
            name
            for name, value in vars(module).items()
            if not name.startswith("_") and getattr(value, "__module__", "") == module.__name__
        ]
        found = [(f"{short}.{name}", getattr(module, name)) for name in names]
        yield module.__name__, [(name, value) for name, value in found if callable(value)]


def members(kind):
    """Yield a class's public methods and properties, but for those that a public base shows."""
    seen = set()
    for base in kind.__mro__:
        is_shown = base is not kind and getattr(g, base.__name__, None) is base
        if is_shown or not base.__module__.startswith("gemini_ref"):
            continue
        for name, member in vars(base).items():
            member = getattr(member, "__func__", member)
            is_code = inspect.isfunction(member) or isinstance(member, property)
            if is_code and not name.startswith("_") and name not in seen:
                seen.add(name)
                yield name, member


def call(name, function):
    """Return a name with its parameters and their plain defaults. The types are in the source."""
    if isinstance(function, property):
        return name
    words = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name in ("self", "cls"):
            continue
        if parameter.kind is parameter.KEYWORD_ONLY and not any(w[0] == "*" for w in words):
            words.append("*")
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}
        word = stars.get(parameter.kind, "") + parameter.name
        if parameter.default is not parameter.empty:
            is_plain = isinstance(parameter.default, (str, int, float, tuple, type(None)))
            word += f"={parameter.default!r}" if is_plain else "=…"
        words.append(word)
    return f"{name}({', '.join(words)})"


def prose(name, value):
    """Return a docstring as Markdown. What is indented in it keeps its layout."""
    text = inspect.cleandoc(value.__doc__ or "")
    if not text or text.startswith(name.rpartition(".")[2] + "("):  # A NamedTuple's own.
        raise SystemExit(f"{name} has no docstring")
    blocks = []
    for block in re.split(r"\n\n(?! )", text):
        lead, indented = re.match(r"(?s)(.*?)((?:^|\n+)(?: {2}|>>>).*)?$", block).groups()
        if lead.startswith("- ") or not indented:
            blocks.append(block)
        else:
            blocks += [lead, f"```text\n{textwrap.dedent(indented).strip()}\n```"]
    return "\n\n".join(filter(None, blocks))


def heading(name, value):
    if not inspect.isclass(value):
        return call(name, value)
    if hasattr(value, "_fields"):
        return f"{name}({', '.join(value._fields)})"
    made_by_users = name in ("g.Client", "g.Tables") or not name.startswith(("g.", "client."))
    if made_by_users and not issubclass(value, Exception):
        return call(name, value.__init__)
    return name


def page():
    """Return the text of the page. It fails on a public name that it would leave out."""
    listed = {name for names in SECTIONS.values() for name in names.split()}
    modules = {module.__name__.rpartition(".")[2] for module in MODULES}
    if missing := set(g.__all__) - listed - modules - UNDOCUMENTED:
        raise SystemExit(f"add {sorted(missing)} to SECTIONS")
    pieces = [HEAD.strip()]
    for title, found in entries():
        pieces.append(f"## {title}")
        for name, value in found:
            pieces += [f"### `{heading(name, value)}`", prose(name, value)]
            for member_name, member in members(value) if inspect.isclass(value) else ():
                full_name = f"{name.removeprefix('g.')}.{member_name}"
                pieces += [f"#### `{call(full_name, member)}`", prose(full_name, member)]
    return "\n\n".join(pieces) + "\n"


if __name__ == "__main__":
    (DOCS / "api.md").write_text(page(), "utf-8", newline="\n")
