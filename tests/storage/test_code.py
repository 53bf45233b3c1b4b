"""Python code counts by all that it uses, and not by what it writes itself."""

import shutil
import subprocess
import sys

import pytest

from jaxbreak.storage import sources
from jaxbreak.storage.code import code_digest, sources_of

HEAD = "import collections, dataclasses, functools, logging, time, types, numpy as np\n"


def made(source):
    exec(HEAD + source, names := {"__name__": "__main__"})
    return names["f"]


# In each, X is the constant that is edited.
SETTINGS = {
    "template": "import string\nA = string.Template('dt X')\nf = lambda: A",
    "duration": "import datetime\nA = datetime.timedelta(X)\nf = lambda: A",
    "date": "import datetime\nA = datetime.date(2000, 1, X)\nf = lambda: A",
    "getter": "import operator\nA = operator.attrgetter('uX')\nf = lambda: A",
    "list": "A = [[1, X]]\nf = lambda: A",
    "dict": "A = {1: {'a': np.array([X])}}\nf = lambda: A",
    "table": "A = {'a': lambda: X}\nf = lambda: A['a']()",
    "class": "class A: k = X\nclass B(A): pass\nf = lambda: B.k",
    "inherited": "class A:\n def __call__(s): return X\nclass B(A): pass\nf = B()",
    "wrapped call": "class A:\n __call__ = functools.cache(lambda s: X)\nf = A()",
    "property": "class A:\n k = property(lambda s: X)\na = A()\nf = lambda: a.k",
    "static": "class A:\n @staticmethod\n def g(): return X\nf = lambda: A.g()",
    "default": "@dataclasses.dataclass\nclass A:\n k: int = X\na = A()\nf = lambda: a.k",
    "pydantic": "import pydantic\nclass A(pydantic.BaseModel):\n k: int = X\nf = lambda: A().k",
    "slots": "class A: __slots__ = 'k',\na = A(); a.k = X\nf = lambda: a.k",
    "namespace": "a = types.SimpleNamespace(k=[X])\nf = lambda: a.k",
    "closure": "f = (lambda k: lambda: k)([np.full(3, X)])",
    "keyword": "f = lambda: dict(aX=1)",
    "attribute": "f = lambda: f.k\nf.k = X",
    "decorator": "def d(g): return functools.wraps(g)(lambda: X * g())\nf = d(lambda: 1)",
    "cached": "f = functools.cache(lambda: X)",
    "vectorised": "f = np.vectorize(lambda x: X)",
    "sparse": "import scipy.sparse\nA = X * scipy.sparse.eye(3)\nf = lambda: A",
    "factors": "import scipy.sparse as s\nf = s.linalg.splu(X * s.eye(3, format='csc')).solve",
    "spline": "from scipy.interpolate import CubicSpline\nf = CubicSpline([0, 1], [0, X])",
    "jitted": "import jax\nw = jax.numpy.ones(2) * X\nf = jax.jit(lambda: w)",
    "fitted": "class A:\n def fit(s, w): s.w = w\n def __call__(s): return s.w\nf = A(); f.fit([X])",
    "beside a counter": "A = {'k': X, 'n': 0}\ndef f(): A['n'] += A['k']",
    "copied": "A = {'k': X}\ndef f():\n a = dict(A); a['k'] *= 2",
    "added": "A = np.full(2, X)\ndef f():\n a = np.add(A, 1); a += 1; a[0] = np.append(A, 1)[0]",
}


@pytest.mark.parametrize("source", SETTINGS.values(), ids=SETTINGS)
def test_a_constant_counts_wherever_it_lies(source):
    first, again, other = (code_digest(made(source.replace("X", x))) for x in "112")
    assert first == again != other


@pytest.mark.parametrize("change", ["net.weight.data[0] += 1", "net = net.bfloat16()"])
def test_the_weights_of_a_pytorch_module_count(change):
    pytest.importorskip("torch")
    source = "import torch\ntorch.manual_seed(0)\nnet = torch.nn.Linear(2, 2)\n{}\n"
    source += "f = torch.no_grad()(lambda: net(torch.ones(2)))"
    first, again, other = (
        code_digest(made(source.format(x))) for x in ("", "", change)
    )
    assert first == again != other


STATE = {
    "global": "n = 0\ndef f():\n global n; n += 1",
    "new global": "def f():\n global t; t = time.time()\n return t",
    "nonlocal": "def g():\n n = 0\n def f():\n  nonlocal n; n += 1\n return f\nf = g()",
    "log": "f = (lambda log: lambda: log.append(time.time()))([])",
    "first item": "n = [0]\ndef f(): n[0] += 1",
    "nested": "A = {'log': collections.deque()}\ndef f(): A['log'].append(1)",
    "counter": "A = collections.Counter()\ndef f(): A[time.time()] += 1",
    "default": "def f(_cache={}): _cache[time.time()] = 1",
    "alias": "A = {}\ndef f():\n a = A\n a.setdefault(time.time(), 1)",
    "helper": "A = {}\ndef put(key, to): to[key] = 1\ndef f(): put(time.time(), to=A)",
    "inner": "A = []\ndef f(): return [*map(lambda _: A.append(1), [1])]",
    "table": "A = []\nT = {1: lambda: A.append(1)}\ndef f(): T[len('a')]()",
    "buffer": "A, B = np.empty(9), np.empty(9)\ndef f():\n A[1:] = time.time(); np.add(A, 1, out=B)",
    "attribute": "def f(): f.n += 1\nf.n = 0",
    "object": "class A:\n def __init__(s): s.c = {}\n def put(s): s.c[time.time()] = s.last = 1\n def __call__(s): s.put()\nf = A()",
    "class": "class A:\n n = 0\n def g(s): type(s).n += 1\nf = A().g",
    "recursive": "class A:\n def put(s): s.t = time.time()\n def r(s, g, n): s.r(s.put, n - 1) if n else g()\n def __call__(s): s.r(s.put, 2)\nf = A()",
    "lazy": "class A:\n k = functools.cached_property(lambda s: time.time())\na = A()\nf = lambda: a.k",
    "tools": "r, log = np.random.default_rng(), logging.getLogger('a')\n@functools.cache\ndef g(x): log.debug(x)\nf = lambda: g(r.random())",
}


@pytest.mark.parametrize("source", STATE.values(), ids=STATE)
def test_what_a_function_writes_does_not_count(source):
    before = code_digest(function := made(source))
    function()
    assert code_digest(function) == before == code_digest(made(source))


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def write(home, files):
    for name, text in files.items():
        (home / name).parent.mkdir(exist_ok=True, parents=True)
        (home / name).write_text(text)


def names(found, home):
    files = [file for root in found.roots.values() for file in root]
    return {str(file.relative_to(home)) for file in files if file.is_relative_to(home)}


def test_a_function_leads_to_what_it_imports_and_opens(home):
    used = {
        "pack/__init__.py": "",
        "pack/a.py": "from . import b\nfrom .c import k",
        "pack/b.py": "open('table.csv')",
        "pack/c.py": "",
        "pack/table.csv": "1",
        "mesh_8.msh": "",
        "case/deep/file": "",
    }
    write(home, used | {"pack/d.py": "", "study.py": ""})
    source = (
        "def f(n):\n from pack.a import b\n open(f'mesh_{n}.msh'); g('case', 'study')"
    )
    assert names(sources_of(made(source)), home) == set(used)


def test_a_command_leads_to_its_scripts_settings_and_links(home):
    used = {
        "bin/run.sh": '#!/bin/sh\n. "$(dirname "$0")/env.sh" # not notes.txt\npython -m app $1',
        "bin/env.sh": "export CONFIG=my.ini",
        "my.ini": "mesh = a/mesh",
        "a/mesh": "",
        "app/__main__.py": "sys.path.append(Path(__file__).parents[1] / 'src'); import kernel",
        "src/other.py": "",
        "kernel.py": "subprocess.run(['octave', 'solve.m'])",
        "solve.m": "u = advance(1e-3)",
        "advance.m": "",
        "far away/inner/b": "",
    }
    write(home, used | {"notes.txt": "", "out/.locks/driver": "", "out/record": ""})
    (home / "case").mkdir()
    (home / "case" / "link").symlink_to(home / "far away")
    (home / "far away" / "loop").symlink_to(home / "case")
    (found := sources.Sources()).add_command(["bin/run.sh", "--in=case", ".", "{out}"])
    assert names(found, home) == {*used, "case/link/inner/b"} - {"far away/inner/b"}


@pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("cc"), reason="needs cc"
)
def test_compiled_code_leads_to_its_libraries(home):
    main = (
        '#include <stdio.h>\nint k(); int main() { fopen("my.ini", "r"); return k(); }'
    )
    write(
        home,
        {"main.c": main, "k.c": "int k() { return 1; }", "my.ini": "", "deep/x": ""},
    )
    build = f"cc -s -shared k.c -o deep/libk.so; cc -s main.c -Ldeep -lk -Wl,-rpath,{home}/deep"
    subprocess.run(build, shell=True, check=True)
    (found := sources.Sources()).add_command(["./a.out"])
    assert {root.name for root in found.roots} == {"a.out", "libk.so", "my.ini"}
    loaded = made("import ctypes\nk = ctypes.CDLL('deep/libk.so').k\nf = lambda: k()")
    assert names(sources_of(loaded), home) == {"deep/libk.so"}


def test_a_file_counts_for_a_function_that_no_probe_checks(home):
    keys = set()
    for text in "121":
        write(home, {"weights.txt": text})
        function = made("f = lambda: np.loadtxt('weights.txt')")
        keys.add(code_digest(function, with_files=True))
    assert len(keys) == 2


def test_an_installed_package_counts_by_what_was_installed(home, monkeypatch):
    site = home / "site-packages"
    write(site, {"fast.py": "", "fast-1.dist-info/METADATA": "Name: fast\nVersion: 1"})
    monkeypatch.syspath_prepend(site)
    monkeypatch.setattr(sources, "_distributions", lambda: {"fast": ["fast"]})
    keys = set()
    for content in "aba":
        write(site, {"fast-1.dist-info/RECORD": f"fast.py,sha256={content},0"})
        keys.add(code_digest(made("def f():\n import fast")))
    assert len(keys) == 2
