import ast
import pkgutil
import re
import subprocess
import sys

import pytest
from support import ROOT

PACKAGE = ROOT / "gemini_ref"
LEAVES = {"sse", "wire", "response", "thinking", "pricing"}
# From the top down. Each imports only from those after it, and from the leaves.
CLIENT = [
    *("_client", "_jobs", "_chat", "_resources", "_http", "_turn", "_request", "tools"),
    *("_schema", "_rules", "_files", "_errors", "_version"),
]
KIT = ["_kit"]
ORDER = ["__main__", "cli", "pytest_plugin", "testing", "__init__", *KIT, *CLIENT]
NO_IO = {"_turn", "_schema", *LEAVES}


def imports(path):
    """Return the package's own top-level modules that a file imports, and the others."""
    own, foreign, depth = set(), set(), len(path.relative_to(PACKAGE).parts)
    tree = ast.parse(path.read_bytes())
    typing_only = [
        n
        for n in ast.walk(tree)
        if isinstance(n, ast.If) and ast.unparse(n.test) == "TYPE_CHECKING"
    ]
    skipped = {id(inner) for node in typing_only for inner in ast.walk(node)}
    for node in (node for node in ast.walk(tree) if id(node) not in skipped):
        if isinstance(node, ast.Import):
            foreign |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.level in (0, depth):
            names = [node.module] if node.module else [alias.name for alias in node.names]
            (own if node.level else foreign).update(name.partition(".")[0] for name in names)
    return own, foreign


@pytest.mark.parametrize(
    "path", sorted(PACKAGE.rglob("*.py")), ids=lambda p: p.relative_to(PACKAGE).as_posix()
)
def test_layers(path):
    name = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
    own, foreign = imports(path)
    third_party = foreign - sys.stdlib_module_names
    if name in LEAVES:
        assert not own and not third_party
    else:
        assert own - LEAVES <= set(ORDER[ORDER.index(name) :])
    # pydantic is imported only for a user whose own types need it.
    allowed = {"_http": {"urllib3"}, "pytest_plugin": {"pytest"}}
    allowed["_schema"] = {"pydantic", "pydantic_core"}
    assert third_party <= allowed.get(name, set())
    if name in NO_IO:
        assert not foreign & {"time", "random", "socket", "logging", "io", "threading"}
    if name in KIT:  # With the client's codec, one mistake would pass on both sides.
        assert own <= {*KIT, "_schema", "_rules", "_files", "_errors", "_version"}
    assert "asyncio" not in foreign


def test_every_rule_that_is_cited_exists():
    pages = [path.read_text("utf-8") for path in (ROOT / "spec").glob("*.md")]
    rules = [rule for page in pages for rule in re.findall(r"^- \*\*([A-Z]+-\d+)\*\*", page, re.M)]
    assert len(rules) == len(set(rules))
    files = [*PACKAGE.rglob("*.py"), *ROOT.glob("docs/*.md"), *ROOT.glob("spec/**/*.md")]
    cited = {
        (path.name, found)
        for path in files
        for found in re.findall(r"(?<![\w-])[A-Z]{3,}-\d+\b", path.read_text("utf-8"))
        if not found.startswith(("UTF-", "ISO-", "SHA-"))
    }
    assert len(cited) > 100
    assert {(name, rule) for name, rule in cited if rule not in rules} == set()


def test_only_what_the_manual_imports_has_a_public_name():
    modules = {module.name for module in pkgutil.iter_modules([str(PACKAGE)])}
    public = {name for name in modules if not name.startswith("_")}
    assert public == {*LEAVES, "tools", "testing", "pytest_plugin", "cli"}


def test_every_folder_says_what_it_is_for_and_is_installed():
    listed = (ROOT / "setup.cfg").read_text("utf-8").split()
    for path in PACKAGE.glob("*/__init__.py"):
        assert ast.get_docstring(ast.parse(path.read_bytes()))
        assert f"gemini_ref.{path.parent.name}" in listed
        assert (ROOT / "tests" / path.parent.name).is_dir()


def test_importing_loads_nothing_that_may_not_be_needed():
    program = """
import sys
opened = []
sys.addaudithook(lambda event, args: event == "open" and opened.append(str(args[0])))
import gemini_ref
unwanted = {"urllib3", "asyncio", "gemini_ref._kit", "gemini_ref.cli", "inspect"}
unwanted |= {"gemini_ref._chat", "gemini_ref._jobs"}
assert not unwanted & sys.modules.keys()
assert opened and not [path for path in opened if path.endswith(".json")]
"""
    subprocess.run([sys.executable, "-S", "-c", program], check=True)
