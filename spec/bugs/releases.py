"""Installs one release of another client in a folder of its own, with its adapter."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ADAPTERS = Path(__file__).resolve().parents[1] / "adapters"
# Dependencies are the newest of this day, so that a later run installs the same ones.
DEPENDENCIES_OF = "2027-01-01"


def install(name, client, release, scratch):
    """Install a release unless it is there already, and return the command of its adapter.

    `client` is its entry in bugs.json. Raises `subprocess.CalledProcessError` if that fails.
    """
    folder = Path(scratch).resolve() / f"{name.replace('/', '-')}-{release}"
    fitting = [each for start, each in client.get("with", {}).items() if release.startswith(start)]
    companions = fitting[0] if fitting else []
    python = folder / ("Scripts" if os.name == "nt" else "bin") / "python"
    if client["registry"] == "npm":
        flags = ["--ignore-scripts", "--no-audit", "--no-fund", "--legacy-peer-deps"]
        npm = [shutil.which("npm"), "install", "--prefix", folder, "--before", DEPENDENCIES_OF]
        steps = [[*npm, *flags, f"{name}@{release}", *companions]]
        command = ["node", folder / client["adapter"]]
    else:
        pip = ["uv", "pip", "install", "--python", python, "--exclude-newer", DEPENDENCIES_OF]
        package = f"{client.get('package', name)}=={release}"
        steps = [["uv", "venv", "--python", sys.executable, folder], [*pip, package, *companions]]
        command = [python, ADAPTERS / client["adapter"]]

    marker = folder / "installed"
    if not marker.exists():
        shutil.rmtree(folder, ignore_errors=True)
        for step in steps:
            subprocess.run(step, check=True, capture_output=True, text=True)
        marker.touch()
    if client["registry"] == "npm":
        for script in ADAPTERS.glob("*.mjs"):  # Node looks for packages beside the script.
            shutil.copy(script, folder)
    return [str(word) for word in command]
