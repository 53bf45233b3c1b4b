import copy
import dataclasses
import enum
import hashlib
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxbreak.storage import identity
from jaxbreak.storage.identity import (
    content_digest,
    data_digest,
    digest,
    is_plain,
    plain_part,
    with_contents,
)

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=50)
words = st.text("ab,'[]\\é", max_size=3)
scalars = st.none() | st.booleans() | st.integers() | st.floats() | words
data = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner),
    max_leaves=6,
)


class Scheme(enum.IntEnum):
    EULER = 1
    HEUN = 2


@dataclasses.dataclass(frozen=True)
class Options:
    width: int
    rate: float = 1.0
    activation: object = np.tanh


@dataclasses.dataclass
class Extended:
    width: int
    rate: float = 1.0
    layers: list = dataclasses.field(default_factory=list)


class Model(pydantic.BaseModel, extra="allow"):
    width: int
    rate: float = 1.0
    layers: list[int] = pydantic.Field(default_factory=list)


@seeded
@given(st.lists(st.lists(data, max_size=2) | scalars, max_size=8, unique_by=repr))
def test_different_data_have_different_keys(values):
    def ordered(value):
        if isinstance(value, dict):
            return {key: ordered(value[key]) for key in sorted(value)}
        return list(map(ordered, value)) if isinstance(value, list) else value

    assert len(set(map(digest, values))) == len({repr(ordered(v)) for v in values})


@seeded
@given(st.dictionaries(words, data))
def test_key_order_does_not_count_and_nesting_does(mapping):
    key = digest(mapping)
    assert re.fullmatch("[0-9a-f]{16}", key)
    assert key == digest(dict(reversed(copy.deepcopy(mapping).items())))
    assert key == digest(plain_part(mapping))
    assert key != digest([mapping])


def test_values_that_look_alike_differ():
    values = [1, 1.0, True, "1", b"1", 1 + 0j, Scheme.EULER, Scheme.HEUN, None, "None"]
    values += [[1], {1}, {1: None}, [[1], 2], [1, [2]], [], {}, set(), range(1, 2)]
    values += [np.zeros(4), np.zeros((2, 2)), np.zeros(4, int), np.eye(2)]
    assert len(set(map(digest, values))) == len(values)


def test_spellings_of_one_value_agree():
    grid = np.arange(6).reshape(2, 3)
    plain = [1, 0.5, True, "a", [1, 2], "a/b", {1}, grid]
    other = [np.int8(1), np.float32(0.5), np.True_, np.str_("a"), (1, 2), Path("a/b")]
    other += [frozenset({1}), np.asfortranarray(grid)]
    assert digest(plain) == digest(other)


def test_class_names_and_defaults_do_not_count():
    same = [Options(8), Extended(8, 1.0, []), Model(width=8, layers=[]), {"width": 8}]
    assert len(set(map(digest, same))) == 1
    changed = [Options(8), Options(9), Options(8, 2.0), Options(8, True)]
    changed += [Extended(8, layers=[1]), Model(width=8, depth=2)]
    assert len(set(map(digest, changed))) == len(changed)


@pytest.mark.parametrize(
    "thing", [len, lambda: 0, np, np.ndarray, Options, object(), np.array([len])]
)
def test_objects_are_refused_or_replaced(thing):
    with pytest.raises(TypeError, match="not plain data"):
        digest({"a": [thing]})
    assert not is_plain(Options(8, activation=thing))
    assert plain_part({"a": [thing, 1]}) == plain_part({"a": [print, 1]})
    assert is_plain(plain_part({Options(8, 2.0), Options(8, activation=print)}))


def test_entries_under_replaced_keys_all_count():
    assert plain_part({min: 1, max: 3}) != plain_part({min: 2, max: 3})


@pytest.mark.parametrize(
    "spell", [str, Path, "--config={}".format, lambda f: Options(8, activation=[f])]
)
def test_a_named_file_counts_by_content(tmp_path, spell):
    file = tmp_path / "a.ini"
    file.write_text("nu = 1")
    before = digest(with_contents(spell(file)))
    moved = file.rename(tmp_path / "b=c.ini")
    assert digest(with_contents(spell(moved))) == before
    moved.write_text("nu = 2")
    assert digest(with_contents(spell(moved))) != before
    assert with_contents(f"--mesh={moved}") == f"--mesh={content_digest(moved)}"


def test_a_script_counts_by_its_code(tmp_path):
    def key(source):
        (tmp_path / "solver.py").write_text(source)
        return with_contents(tmp_path / "solver.py")

    bare = key("def f(x):\n return 2*x")
    assert bare == key('"""A."""\ndef f(x):\n    "B."\n    return 2 * x  # C\n')
    assert bare != key("def f(x):\n return 3*x")
    assert key("def (") != key("def  (")


def test_folders_keep_their_last_name_and_other_text_is_kept(tmp_path):
    assert with_contents([tmp_path, f"--in={tmp_path}/"]) == [
        tmp_path.name,
        f"--in={tmp_path.name}",
    ]
    text = [".", "/", "", "~", "--flag=", "x" * 5000, "a\0b", "missing.ini", 3]
    assert with_contents(text) == text


def test_a_checkpoint_counts_by_its_own_files_and_is_read_once(tmp_path, monkeypatch):
    folder = tmp_path / "model"
    (folder / "logs").mkdir(parents=True)
    (folder / "weights").write_bytes(bytes(2**20))
    before = content_digest(folder)
    folder = folder.rename(tmp_path / "moved")
    (folder / "logs" / "today").write_text("loss")
    assert content_digest(folder) == before
    with monkeypatch.context() as patch:
        patch.delattr(hashlib, "file_digest")
        assert content_digest(folder) == before
    (folder / "weights").write_bytes(b"1" * 2**20)
    os.utime(folder / "weights", (1, 1))
    assert content_digest(folder) != before


@pytest.mark.parametrize("most_read", [0, 2**30], ids=["large", "small"])
def test_data_differ_whatever_their_sizes_and_times(tmp_path, monkeypatch, most_read):
    def write(name, value):
        time.sleep(0.02)  # a file system's clock ticks
        (chunk := tmp_path / name).parent.mkdir(exist_ok=True, parents=True)
        chunk.write_bytes(value * 2**20)
        os.utime(chunk, (1, 1))

    def key(name):
        return data_digest([tmp_path / name])

    monkeypatch.setattr(identity, "_HASHED_BYTES", most_read)
    for name, value in {"a/c/0": b"1", "b/c/0": b"2", "c/c/1": b"1"}.items():
        write(name, value)
    (tmp_path / "linked").mkdir()
    (tmp_path / "linked" / "c").symlink_to(tmp_path / "a" / "c")
    before = key("a")
    assert len({before, key("b"), key("c")}) == 3 and key("linked") == before
    write("a/c/0", b"3")
    assert key("linked") == (after := key("a")) != before
    (tmp_path / "a").rename(tmp_path / "moved")
    assert key("moved") == after


def test_another_process_agrees_without_importing_jax():
    value = "{'a': {'x', 'y', 'z', None}, 'b': range(3)}"
    program = (
        "import sys; from jaxbreak.storage.identity import digest;"
        f"print(digest({value}), 'jax' in sys.modules)"
    )
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment)
    assert printed.decode().split() == [digest(eval(value)), "False"]
