"""Grades nine clients, and rebuilds the tables in docs/scoreboard.md. Run it from a checkout.

It installs the releases that are pinned here, and needs Node.js 22 or later, with npm.
"""

import argparse
import datetime
import json
import os
import platform
import shutil
import subprocess
import sys
import venv
from pathlib import Path

PYTHON_PACKAGES = [
    "google-genai==3.12.0",
    "litellm==1.115.1",
    "pydantic-ai-slim[google]==2.85.0",
    "langchain_google_genai==4.6.0",
    "langchain-core==1.9.8",
    "langchain==1.7.1",
]
NODE_PACKAGES = [
    "@google/genai@3.12.0",
    "@ai-sdk/google@4.0.137",
    "ai@7.1.5",
    "@langchain/google-genai@2.3.7",
    "@langchain/core@1.5.1",
    "langchain@1.6.7",
    "@mariozechner/pi-ai@0.73.1",
    "@mariozechner/pi-agent-core@0.73.1",
    "zod@4.6.7",
]
NODE_MAJOR = 22  # The highest that any of those packages declares.
ADAPTERS = {
    "gemini_ref": "with_gemini_ref.py",
    "google-genai": "with_google_genai.py",
    "litellm": "with_litellm.py",
    "pydantic-ai": "with_pydantic_ai.py",
    "langchain-google-genai": "with_langchain.py",
    "@google/genai": "with_google_genai.mjs",
    "@ai-sdk/google": "with_ai_sdk.mjs",
    "@langchain/google-genai": "with_langchain.mjs",
    "@mariozechner/pi-ai": "with_pi_ai.mjs",
}
REPEAT = 5
MARKER = "<!-- Generated below this line by spec/adapters/scoreboard.py -->\n"

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]


class Clients:
    """A folder in which the pinned clients are installed, and where their reports are left."""

    def __init__(self, folder):
        self.folder = folder.resolve()
        self.python = self.folder / "venv" / ("Scripts" if os.name == "nt" else "bin") / "python"

    def install(self):
        if not shutil.which("npm") or int(node_version().split(".")[0]) < NODE_MAJOR:
            sys.exit(f"Put Node.js {NODE_MAJOR} or later on the PATH first, with npm.")
        venv.create(self.folder / "venv", with_pip=True)
        pip = [self.python, "-m", "pip", "install", "-q"]
        subprocess.run([*pip, "-e", ROOT, *PYTHON_PACKAGES], check=True)
        npm = [shutil.which("npm"), "install", "--ignore-scripts", "--save-exact", "--no-audit"]
        subprocess.run([*npm, "--prefix", self.folder, *NODE_PACKAGES], check=True)
        for script in HERE.glob("*.mjs"):  # Node looks for packages beside the script.
            shutil.copy(script, self.folder)

    def adapter(self, client):
        """Return the command that starts a client's adapter."""
        name = ADAPTERS[client]
        if name.endswith(".mjs"):
            return ["node", self.folder / name]
        return [self.python, HERE / name]

    def conform(self, *arguments, **options):
        """Run `gemini-ref conform`. The options are those of `subprocess.run`."""
        command = [self.python, "-m", "gemini_ref", "conform", *arguments]
        return subprocess.run(command, cwd=ROOT, **options)

    def grade(self, name, command, *arguments):
        """Grade an adapter. Leave NAME.json and NAME.txt in the folder, and return the results."""
        report = self.folder / f"{name}.json"
        report.unlink(missing_ok=True)
        with report.with_suffix(".txt").open("w") as failures:
            arguments = [*arguments, "--json", report, "--", *command]
            self.conform(*arguments, stdout=failures)
        if not report.exists():
            sys.exit(f"{name} could not be graded")
        return json.loads(report.read_bytes())["results"]


def node_version():
    return subprocess.check_output(["node", "--version"], text=True).strip().removeprefix("v")


def argument_parser(description):
    parser = argparse.ArgumentParser(description=description)
    about = "where to install the clients; default: .scratch/scoreboard"
    parser.add_argument("--folder", type=Path, default=ROOT / ".scratch" / "scoreboard", help=about)
    return parser


def publish(clients):
    """Replace the generated part of the page with the reports that are in the folder."""
    reports = [clients.folder / f"{adapter}.json" for adapter in ADAPTERS.values()]
    tables = clients.conform("--compare", *reports, capture_output=True, check=True).stdout.decode()
    results = [result for path in reports for result in json.loads(path.read_bytes())["results"]]
    flaky = sum(result["flaky"] for result in results)
    stamp = (
        f"Measured on {datetime.date.today()}, on {platform.system()} with Python "
        f"{platform.python_version()} and Node.js {node_version()}. Each client tried each of "
        f"{len(results) // len(reports)} cases that it supports {REPEAT} times. "
        f"Results that differed between tries: {flaky}."
    )
    page = ROOT / "docs" / "scoreboard.md"
    introduction = page.read_text("utf-8").partition(MARKER)[0]
    page.write_text(f"{introduction}{MARKER}\n{stamp}\n\n{tables}", "utf-8")
    print(f"Wrote {page}. Each failure is explained in {clients.folder / '*.txt'}.")


def main():
    parser = argument_parser(__doc__)
    about = "grade only this client again, and keep the last reports of the others"
    parser.add_argument("--client", action="append", choices=ADAPTERS, help=about)
    args = parser.parse_args()
    clients = Clients(args.folder)
    clients.install()
    for client in args.client or ADAPTERS:
        print(f"Grading {client}", flush=True)
        arguments = ["--repeat", str(REPEAT)]
        if client == "google-genai":  # This project's CI runs it against that file.
            arguments += ["--write-known-failures", HERE / "google-genai.known.txt"]
        clients.grade(ADAPTERS[client], clients.adapter(client), *arguments)
    publish(clients)


if __name__ == "__main__":
    main()
