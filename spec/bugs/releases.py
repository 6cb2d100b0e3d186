"""Installs releases of another client side by side, and says how to start the adapter of each."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ADAPTERS = Path(__file__).resolve().parents[1] / "adapters"
# Dependencies are the newest of this day, so that a later run installs the same ones.
DEPENDENCIES_OF = "2027-01-01"


def install(name, client, releases, scratch, day=DEPENDENCIES_OF):
    """Install the releases that `scratch` lacks, and return each one's adapter command.

    `client` is the client's entry in bugs.json. Its `with` names the packages to install beside
    the releases that start with each prefix; the first that fits counts. Dependencies are the
    newest of `day`. Raises `subprocess.CalledProcessError` on failure.
    """
    installer = _from_npm if client["registry"] == "npm" else _from_pypi
    commands = {}
    for prefix, companions in client.get("with", {"": []}).items():
        waiting = sorted(set(releases) - commands.keys())
        if group := [release for release in waiting if release.startswith(prefix)]:
            folder = Path(scratch).resolve() / day / f"{name.replace('/', '-')}-{prefix}"
            commands.update(installer(name, client, group, companions, folder, day))
    return {release: [*words, *client.get("arguments", [])] for release, words in commands.items()}


def _from_npm(name, client, releases, companions, folder, day):
    # One run of npm installs them all, each under an alias, and they share what they can.
    homes = {release: folder / "node_modules" / f"release-{release}" for release in releases}
    if missing := [release for release, home in homes.items() if not home.exists()]:
        flags = [
            "--ignore-scripts",
            "--no-audit",
            "--no-fund",
            "--legacy-peer-deps",
            "--save-exact",
        ]
        aliases = [f"release-{release}@npm:{name}@{release}" for release in missing]
        place = ["--prefix", folder, "--before", day]
        _run(shutil.which("npm"), "install", *place, *flags, *aliases, *companions)
    # A script inside a package that imports the package's name gets that very release.
    for home in homes.values():
        for script in ADAPTERS.glob("*.mjs"):
            shutil.copy(script, home)
    return {release: ["node", str(home / client["adapter"])] for release, home in homes.items()}


def _from_pypi(name, client, releases, companions, folder, day):
    commands = {}
    for release in releases:
        home = folder.with_name(f"{name}-{release}")
        python = home / ("Scripts" if os.name == "nt" else "bin") / "python"
        if not (home / "installed").exists():
            shutil.rmtree(home, ignore_errors=True)
            package = f"{client.get('package', name)}=={release}"
            place = ["--python", python, "--exclude-newer", day]
            _run("uv", "venv", "--python", sys.executable, home)
            _run("uv", "pip", "install", *place, package, *companions)
            (home / "installed").touch()
        commands[release] = [str(python), str(ADAPTERS / client["adapter"])]
    return commands


def _run(*command):
    subprocess.run(command, check=True, capture_output=True, text=True)
