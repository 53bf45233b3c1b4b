"""Set up `.venv` on first use, then run a module in it: `python3 go.py pytest`.

It needs only Python 3.11 or later.
"""

import os
import platform
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
HOME = ROOT / ".venv"
PYTHON = HOME / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def extras() -> list[str]:
    """Those that must install. JAX has CUDA on Linux alone."""
    if sys.platform != "linux":
        return ["dev", "mesh"]
    return ["dev", "mesh", "slurm", *["cuda"] * bool(shutil.which("nvidia-smi"))]


def obstacle() -> str | None:
    """Why this machine cannot run jaxbreak, if it cannot."""
    if sys.platform == "darwin" and platform.machine() == "x86_64":
        return "JAX has no build for Intel Macs; on Apple silicon, use an Arm Python."
    if sys.platform == "win32":
        import winreg

        name = r"SYSTEM\CurrentControlSet\Control\FileSystem"
        with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, name) as key:
            if not winreg.QueryValueEx(key, "LongPathsEnabled")[0]:
                return "Orbax needs long paths: set LongPathsEnabled, or use WSL."
    return None


def pip_installs(names: list[str]) -> bool:
    pip = [str(PYTHON), "-m", "pip", "install", "--quiet", "--editable"]
    return not subprocess.call([*pip, f".[{','.join(names)}]"], cwd=ROOT)


def install() -> None:
    """Install jaxbreak and its tools, unless done for this `pyproject.toml`.

    An installation with CUDA also serves a login node without.
    """
    wanted = (ROOT / "pyproject.toml").read_bytes() + f"# {' '.join(extras())}".encode()
    stamp = HOME / "installed.toml"
    if stamp.exists() and stamp.read_bytes().startswith(wanted):
        return
    if reason := obstacle():
        sys.exit(reason)
    print(f"Installing into {HOME}. This takes a few minutes, once.", file=sys.stderr)
    venv.create(HOME, with_pip=True)
    if not (sys.platform == "linux" and pip_installs([*extras(), "breakflow"])):
        if not pip_installs(extras()):
            sys.exit("The installation failed; pip says why above.")
        note = f"All but BreakFlow is installed. To try that again, delete {stamp}."
        print(note, file=sys.stderr)
    stamp.write_bytes(wanted)


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.version_info < (3, 11):
        sys.exit(__doc__)
    install()
    command = [str(PYTHON), "-m", *sys.argv[1:]]
    if os.name == "nt":
        sys.exit(subprocess.call(command))
    os.execv(PYTHON, command)
