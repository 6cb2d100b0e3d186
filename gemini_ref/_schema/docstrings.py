"""Reads a docstring: what it says of the function, and what of each parameter."""

import inspect
import re
import textwrap

# A parameter's entry in a docstring, with its indented run-on lines, in each of three styles.
_GOOGLE_SECTION = r"(?m)^(?:Keyword )?(?:Args|Arguments|Parameters):\n((?:[ \t]+.*\n?|\n)*)"
_GOOGLE_ENTRY = r"(?m)^([ \t]+)(\w+)(?: ?\(.*?\))?:(.*(?:\n+\1[ \t]+.*)*)"
_SPHINX_ENTRY = r"(?m)^:param (?:[^:\n]+ )?(\w+):(.*(?:\n+[ \t]+.*)*)\n?"
_NUMPY_SECTION = r"(?m)^Parameters\n-{3,}\n((?:(?!.*\n-{3,}$).*\n?)*)"
_NUMPY_ENTRY = r"(?m)^(\w+(?:, \w+)*)(?: *:.*)?((?:\n+[ \t]+.*)+)"


def read(docstring: str) -> tuple[str, dict[str, str]]:
    """Return the docstring without its parameters' entries, and those entries by name."""
    text = inspect.cleandoc(docstring)
    if re.match(r"\w+:\n(?!\s)", text):  # A heading on the first line cost its section the indent.
        heading, _, rest = text.partition("\n")
        text = f"{heading}\n{textwrap.indent(rest, '    ')}"
    entries = re.findall(_SPHINX_ENTRY, text)
    for section in re.findall(_GOOGLE_SECTION, text):
        entries += [entry[1:] for entry in re.findall(_GOOGLE_ENTRY, section)]
    for section in re.findall(_NUMPY_SECTION, text):
        entries += re.findall(_NUMPY_ENTRY, section)
    if entries:
        for pattern in (_SPHINX_ENTRY, _GOOGLE_SECTION, _NUMPY_SECTION):
            text = re.sub(pattern, "", text)
    notes = {name: " ".join(note.split()) for names, note in entries for name in names.split(", ")}
    return text.strip(), notes
