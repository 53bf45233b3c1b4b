"""The files that a solver's code leads to: scripts, modules, libraries and data.

They are found by reading, not by running. Any word that names a file or folder counts,
and so does all that this file names or imports in its turn.
"""

import dis
import glob
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from importlib import metadata
from importlib.machinery import all_suffixes
from itertools import accumulate, pairwise
from pathlib import Path
from types import CodeType, ModuleType
from typing import NamedTuple

from jaxbreak.core import plugins
from jaxbreak.storage.identity import digest, files_in

_SCANNED_BYTES = 2**18  # of a text, since a longer one is data
_BINARY_BYTES = 2**26
# Names are looked for in so many folders, besides that of the file that holds them. A
# folder with more entries than this is such a place too, and not one input.
_MOST_FOLDERS, _MOST_ENTRIES = 12, 20_000
_ELF = b"\x7fELF"
_WORD = re.compile(r"[\w./*~+@-]+")
_VARIABLE = re.compile(r"\$\([^)]*\)|\$\{[^}]*\}|\$\w+|\{[^{}\n]*\}|%[\d.]*[dsgf]")
_NO_NAME = re.compile(r"([\W\d]|(?<=\d)[eE])*")  # a number, or punctuation
_HAS_ENDING = re.compile(r"\.[A-Za-z]\w*$")
_RUNS_PROGRAMS = {
    "subprocess",
    "system",
    "popen",
    "Popen",
    "check_call",
    "check_output",
}
_SYSTEM = [
    Path(prefix, name)
    for prefix in ("/", "/usr", sys.prefix, sys.base_prefix)
    for name in ("bin", "sbin", "lib", "lib64", "libexec", "etc", "share", "include")
]
_BY_BARE_NAME = (
    ".m",
    ".jl",
    ".lua",
    ".js",
)  # these languages leave a file's ending out
_NOT_FILES = r"//|/(dev(?!/shm/)|proc|sys|run)(/|$)"  # such as the rest of a URL
# Every study uses these, and an upgrade that changes an answer shows in the probe.
_ALWAYS_THERE = {
    "jaxbreak",
    "jax",
    "jaxlib",
    "numpy",
    "scipy",
    *sys.stdlib_module_names,
}


class _Mentions(NamedTuple):
    """What some Python code may name.

    Attributes:
        imports: Each with the number of dots before it.
        looks_up: Whether it may take the folder above its own.
    """

    strings: list[str]
    imports: list[tuple[str, int]]
    inner: list[CodeType]
    runs_programs: bool
    looks_up: bool


class Sources:
    """What has been found so far. Without `with_files`, that is only packages.

    Attributes:
        roots: Each file, folder or pattern that was named, with its files.
        libraries: The installed packages that were named.
    """

    def __init__(self, with_files: bool = True) -> None:
        self.roots: dict[Path, list[Path]] = {}
        self.libraries: set[str] = set()
        self._with_files = with_files
        self._names: set[str] = set()
        self._tried: set[object] = set()
        self._folders = [Path.cwd()]

    def add_command(self, command: Sequence[str]) -> None:
        """Add a program and its arguments, which may themselves be scripts."""
        for before, argument in pairwise(["", *command]):
            self.add_name(argument)
            self.add_name(argument.partition("=")[2])
            if before == "-m":
                self.add_module(f"{argument}.__main__")
            if "import " not in argument or not self._add_python(argument, Path.cwd()):
                self._add_script(argument, Path.cwd())

    def add_code(self, code: CodeType, home: Path) -> None:
        """Add what these instructions, of a file in `home`, name or import."""
        self.search_in(home)
        found = _mentions(code)
        if found.looks_up and not _is_everyones(home.parent):
            self.search_in(home.parent)
        for before, text in pairwise(["", *found.strings]):
            self.add_text(text, home)
            if before and _HAS_ENDING.search(text):  # as in f"mesh_{n}.msh"
                self.add_name(f"{before}*{text}", home)
        if found.runs_programs:
            self.add_command(found.strings)
        for name, level in found.imports:
            package = [home, *home.parents][level - 1 : level] if level else None
            self.add_module(name, package)
        for inner in found.inner:
            self.add_code(inner, home)

    def add_text(self, text: str, *homes: Path) -> None:
        """Add a string that may be a name or a template of one, or may hold names."""
        self.add_name(text, *homes)
        for word in _words(text[:_SCANNED_BYTES]):
            if "/" in word or _HAS_ENDING.search(word):
                self.add_name(word, *homes)

    def add_name(self, name: str, *homes: Path) -> None:
        """Look for a name in the folders that are searched, and in these."""
        if not (self._with_files and 0 < len(name) < 1024) or "\0" in name:
            return
        everywhere = [] if name in self._names else [*self._folders]
        self._names.add(name)
        for folder in [*everywhere, *homes]:
            self._look_up(folder, name)

    def add_module(self, name: str, package: list[Path] | None = None) -> None:
        """Add a module and the packages above it, without importing any."""
        parts = [part for part in name.split(".") if part.isidentifier()]
        if not (parts and (package or parts[0] not in _ALWAYS_THERE)):
            return
        if (request := (name, *(package or ()))) in self._tried:
            return
        self._tried.add(request)
        folders = package or [*self._folders, *_import_path(parts[0])]
        if not package and not _is_own(parts[0], folders):
            self.libraries.add(parts[0])
            return
        for part in parts:
            for file in _module_files(part, folders)[:1]:
                self.add_file(file)
            folders = [folder / part for folder in folders]

    def add_file(self, file: Path) -> None:
        if self._with_files and file not in self.roots:
            self.roots[file] = [file]
            with suppress(OSError):  # the solver cannot read it either
                self._scan(file)

    def search_in(self, folder: Path) -> None:
        """Look for names in this folder too, including those that came before it."""
        has_room = len(self._folders) < _MOST_FOLDERS
        if has_room and folder not in self._folders and not _is_system(folder):
            self._folders.append(folder)
            for name in sorted(self._names):
                self._look_up(folder, name)

    def versions(self) -> dict[str, str]:
        """A digest of each installed package that was named, by its name."""
        names = sorted(self.libraries - _ALWAYS_THERE)
        return {name: key for name in names if (key := _installed(name))}

    def _look_up(self, folder: Path, name: str) -> None:
        text = os.path.normpath(os.path.join(folder, os.path.expanduser(name)))  # noqa: PTH111, PTH118
        if text in self._tried or re.match(_NOT_FILES, text):
            return
        self._tried.add(text)
        if "*" not in name and not os.path.exists(text):  # noqa: PTH110
            return
        path = Path(text)
        if "*" in name:
            self._add_pattern(path, name)
        elif path.is_file():
            if not _is_system(path) or _is_python(path):
                self.add_file(path)
        elif path.is_dir():
            self._add_folder(path)

    def _add_pattern(self, path: Path, name: str) -> None:
        """Add the matches of a name with a variable part, unless that is all of it."""
        if name.startswith("*") or "**" in name or not _HAS_ENDING.search(name):
            return
        pattern = glob.escape(str(path)).replace("[*]", "*")
        files = [Path(one) for one in sorted(glob.glob(pattern))]  # noqa: PTH207
        if files := [one for one in files if one.is_file() and not _is_system(one)]:
            self.roots[path] = files

    def _add_folder(self, folder: Path) -> None:
        """Count all of a folder, unless the code or the work itself lies in it."""
        if _is_system(folder) or _is_no_input(folder) or _is_everyones(folder):
            return
        places = [*self._folders, Path.home()]
        counts = accumulate(len(a) + len(b) for _, a, b in os.walk(folder))
        if any(place.is_relative_to(folder) for place in places) or any(
            count > _MOST_ENTRIES for count in counts
        ):
            self.search_in(folder)
        else:
            self.roots[folder] = files_in(folder, _is_no_input)

    def _scan(self, file: Path) -> None:
        home, size = file.resolve().parent, file.stat().st_size
        with file.open("rb") as stream:
            start = stream.read(1024)
        if _is_python(file):
            self._add_python(file.read_bytes(), home)
        elif b"\0" not in start:
            if size < _SCANNED_BYTES:
                self._add_script(file.read_text(errors="replace"), home, file.suffix)
        elif start.startswith(_ELF) or os.access(file, os.X_OK):
            self.search_in(home)
            for library in _linked(file) if start.startswith(_ELF) else ():
                self.add_name(library)
            if size < _BINARY_BYTES:
                names = re.findall(
                    rb"\0([\w./-]+\.[A-Za-z]\w*)(?=\0)", file.read_bytes()
                )
                for name in sorted(set(names)):
                    self.add_name(name.decode(), home)

    def _add_python(self, source: str | bytes, home: Path) -> bool:
        try:
            with warnings.catch_warnings(action="ignore"):
                code = compile(source, "", "exec", dont_inherit=True, optimize=2)
        except (SyntaxError, ValueError):
            return False
        self.add_code(code, home)
        return True

    def _add_script(self, text: str, home: Path, suffix: str = "") -> None:
        """Add the words of a shell script, of other scripts, or of settings."""
        self.search_in(home)
        words = _words(re.sub(r"(?m)(^|\s)#(?!include).*", " ", text))
        programs = _own_programs()
        for before, word in dict.fromkeys(pairwise(["", *words])):
            self.add_name(word, home)
            if suffix in _BY_BARE_NAME:
                self.add_name(word + suffix, home)
            if before == "-m":
                self.add_module(f"{word}.__main__")
            elif program := shutil.which(word, path=programs):
                self.add_name(program)


@lru_cache(maxsize=2**16)
def _mentions(code: CodeType) -> _Mentions:
    steps = list(dis.get_instructions(code))
    used = [step.argval for step in steps if step.opcode in dis.hasname]
    constants = [code.co_consts[s.arg or 0] for s in steps if s.opcode in dis.hasconst]
    strings = [text for constant in constants for text in _strings(constant)]
    imports = [*_imports(steps)]
    if {"import_module", "__import__"} & {*used}:
        imports += [(text, 0) for text in strings]
    return _Mentions(
        strings,
        imports,
        inner=[one for one in constants if isinstance(one, CodeType)],
        runs_programs=bool(_RUNS_PROGRAMS & {*used}),
        looks_up=used.count("parent") + used.count("dirname") > 1 or "parents" in used,
    )


def _imports(steps: Sequence[dis.Instruction]) -> Iterator[tuple[str, int]]:
    """All that these steps may import, each with the number of dots before it."""
    steps = [step for step in steps if step.opname != "EXTENDED_ARG"]
    for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            for member in members.argval or [""]:
                yield f"{step.argval}.{member}", level.argval


def _strings(constant: object) -> list[str]:
    if isinstance(constant, tuple | frozenset):
        return sorted(text for item in constant for text in _strings(item))
    return [constant] if isinstance(constant, str) else []


def _words(text: str) -> list[str]:
    """The words that may be names. A variable becomes `*`, or is taken for a folder."""
    readings = re.sub(r"\{\w+\}|\$\w+", "*", text), _VARIABLE.sub("*", text)
    words = _WORD.findall(" ".join(dict.fromkeys(readings)))
    names = (re.sub(r"^(\*/)+", "", word) for word in words)
    return [name for name in names if not _NO_NAME.fullmatch(name)]


def _is_system(path: Path) -> bool:
    return any(map(path.is_relative_to, _SYSTEM))


def _is_everyones(folder: Path) -> bool:
    return Path(tempfile.gettempdir()).is_relative_to(folder)


def _is_no_input(path: Path) -> bool:
    """Whether this is hidden, a cache, an environment, or what jaxbreak wrote."""
    marks = (".locks", "fields/.sources.json", "pyvenv.cfg", "conda-meta")
    is_marked = path.is_dir() and any(os.path.exists(path / m) for m in marks)  # noqa: PTH110
    return is_marked or path.name.startswith((".", "__pycache__"))


def _is_python(file: Path) -> bool:
    with suppress(OSError), file.open("rb") as stream:
        return file.suffix == ".py" or bool(re.match(rb"#!.*python", stream.read(256)))
    return False


def _own_programs() -> str:
    """The search path of programs, without the system's and pyenv's."""
    folders = [Path(one) for one in os.get_exec_path()]
    own = [one for one in folders if not _is_system(one) and one.name != "shims"]
    return os.pathsep.join(map(str, own))


def _linked(binary: Path) -> list[str]:
    """The shared libraries that the loader would give a binary."""
    if not shutil.which("ldd"):
        return []
    listed = subprocess.run(["ldd", binary], capture_output=True, check=False).stdout
    return re.findall(r"(?m)(?:=> |^\t)([./].*) \(0x", os.fsdecode(listed))


def _import_path(top: str) -> list[Path]:
    """The folders where Python would look for a top-level module, editable ones too."""
    folders = [*os.environ.get("PYTHONPATH", "").split(os.pathsep), *sys.path]
    with suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(top):
            places = spec.submodule_search_locations or filter(None, [spec.origin])
            folders += [str(Path(place).parent) for place in places]
    return [Path(folder).absolute() for folder in folders]


def _module_files(name: str, folders: Iterable[Path]) -> list[Path]:
    def candidates() -> Iterator[Path]:
        for folder in folders:
            yield folder / name / "__init__.py"
            yield from (folder / f"{name}{suffix}" for suffix in all_suffixes())

    return [file for file in candidates() if os.path.isfile(file)]  # noqa: PTH113


def _is_own(top: str, folders: Sequence[Path]) -> bool:
    """Whether the module that these folders hold under this name is the user's."""
    bare = [folder / top for folder in folders if os.path.isdir(folder / top)]  # noqa: PTH112
    module = ModuleType(top)
    module.__file__ = next(map(str, [*_module_files(top, folders), *bare]), None)
    return plugins.is_users(module)


def _installed(top: str) -> str | None:
    """A digest of an installed package, from the hashes that its installer recorded."""
    lines = []
    for name in _distributions().get(top, ()):
        with suppress(metadata.PackageNotFoundError):
            record = metadata.distribution(name).read_text("RECORD") or ""
            lines += [metadata.version(name)]
            lines += re.findall(rf"(?m)^{top}(?![\w-]).*,sha256=.*", record)
    return digest(sorted(set(lines))) if lines else None


_distributions = cache(metadata.packages_distributions)
