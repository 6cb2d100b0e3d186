"""`gemini-ref lint`: checks request bodies against spec/refusals.md, with no network."""

import argparse
from typing import Any

from .._kit.simulator import validate
from .._kit.simulator.call import Call, Finding
from .._kit.simulator.report import Report
from .._kit.simulator.server import strict_json
from . import _arguments as arguments
from . import _attachments as attachments
from . import _terminal as terminal

ABOUT = "say what Google would refuse or ignore in a request's body"
EXAMPLES = [
    "gemini-ref lint request.json",
    "gemini-ref lint --vertex --model MODEL --json request.json",
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help="a body as JSON; - reads standard input")
    about = f"default: the body's own, or {arguments.DEFAULT_MODEL}"
    add("-m", "--model", type=arguments.not_empty, help=about)
    add("--vertex", action="store_true", help="check for Vertex, not the Developer API")
    method = parser.add_mutually_exclusive_group().add_argument
    method("--stream", action="store_true", help="the body is for streamGenerateContent")
    method("--count", action="store_true", help="the body is for countTokens")
    add("--json", action="store_true", help="print JSON")


def run(args: argparse.Namespace) -> int:
    """Print the findings. The status is 1 if Google would refuse a request."""
    report = Report()
    targets = {}
    for name in args.files:
        data = attachments.read_bytes(name)
        try:
            body = strict_json(data)
        except (ValueError, RecursionError) as error:
            report.add(name, [Finding("REFUSE-4", (), f"It is not JSON: {error}.")])
            continue
        target = _target(args, body)
        targets[target.model] = target
        report.add(name, validate.examine_body(target, body)[1])

    for model, target in targets.items():
        where = "Vertex" if target.vertex else "the Developer API"
        terminal.note(f"Checking for {model} on {where}.")
        if target.profile.served_by:
            terminal.note(f"There {target.profile.served_by} answers for it, so its rules apply.")
        if not target.profile.known:
            terminal.note("The models table lacks that id, so the rules by model do not apply.")
    if args.json:
        terminal.write_json(report.as_json())
    else:
        terminal.write(report.as_text() + "\n")
    return 1 if report.refused else 0


def _target(args: argparse.Namespace, body: Any) -> Call:
    """Return the model and the method that a body is for, from the arguments or else the body."""
    fields = body if isinstance(body, dict) else {}
    wrapped = fields.get("generateContentRequest") or fields.get("generate_content_request")
    if args.count or wrapped:
        method = "countTokens"
    elif args.stream:
        method = "streamGenerateContent"
    else:
        method = "generateContent"
    if isinstance(wrapped, dict):
        fields = wrapped
    model = args.model or fields.get("model") or arguments.DEFAULT_MODEL
    return Call("vertex" if args.vertex else "developer", str(model), method)
