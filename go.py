"""Set up `.venv` on first use, then run a module in it: `python3 go.py pytest`.

It needs only Python 3.11 or later.
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
HOME = ROOT / ".venv"
PYTHON = HOME / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def install() -> None:
    """Install jaxbreak and its tools, unless done for this `pyproject.toml`."""
    wanted, stamp = (ROOT / "pyproject.toml").read_bytes(), HOME / "installed.toml"
    if stamp.exists() and stamp.read_bytes() == wanted:
        return
    print(f"Installing into {HOME}. This takes a few minutes, once.", file=sys.stderr)
    venv.create(HOME, with_pip=True)
    extras = "dev,breakflow,slurm" if sys.platform == "linux" else "dev"
    pip = [str(PYTHON), "-m", "pip", "install", "--quiet", "--editable"]
    if subprocess.call([*pip, f".[{extras}]"], cwd=ROOT):
        sys.exit("The installation failed; pip says why above.")
    stamp.write_bytes(wanted)


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.version_info < (3, 11):
        sys.exit(__doc__)
    install()
    command = [str(PYTHON), "-m", *sys.argv[1:]]
    if os.name == "nt":
        sys.exit(subprocess.call(command))
    os.execv(PYTHON, command)
