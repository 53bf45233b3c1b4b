import os
from pathlib import Path

import huggingface_hub
import jax.numpy as jnp
import numpy as np
import pytest

from jaxbreak import InputError
from jaxbreak.models import weights


@pytest.fixture(autouse=True)
def hub(monkeypatch, tmp_path):
    """Stands in for the hub: maps a repository and a file name to a path or an error."""
    answers = {}

    def download(repository, name):
        answer = answers.get(
            (repository, name), FileNotFoundError("404\nRequest ID: 1")
        )
        if isinstance(answer, Exception):
            raise answer
        return answer

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.chdir(tmp_path)
    return answers


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "lab" / "net" / "model.safetensors"
    weights.save_safetensors(
        path,
        {
            "a": np.arange(6, dtype=np.float32).reshape(3, 2).T,
            "b": np.ones(4, np.float32),
        },
    )
    return path


def test_a_file_or_a_folder_comes_before_the_hub(file, hub):
    hub["lab/net", "model.safetensors"] = "elsewhere"
    assert weights.locate(file, "other") == file
    assert (
        weights.locate("lab/net", "model.pt", "model.safetensors").resolve()
        == file.resolve()
    )
    with pytest.raises(InputError, match=r"has no a\.pt or b\.pt"):
        weights.locate("lab/net", "a.pt", "b.pt")


@pytest.mark.parametrize(
    "path",
    ["net", "./lab/net", "a/b/c", "lab/net.pt", "lab/net.pth", Path("lab/net")],
    ids=repr,
)
def test_a_missing_path_is_not_taken_for_a_hub_id(path):
    with pytest.raises(InputError, match="does not exist"):
        weights.locate(path, "model.pt")


def test_the_first_file_that_the_hub_has_is_taken(hub):
    hub["lab/net-1.5", "b"], hub["lab/net-1.5", "c"] = "cache/b", "cache/c"
    assert weights.locate("lab/net-1.5", "a", "b", "c") == Path("cache/b")


def test_a_failed_download_gives_every_cause_and_a_remedy(hub):
    hub["lab/net", "a"] = TimeoutError()
    with pytest.raises(
        InputError,
        match=r"\(TimeoutError; FileNotFoundError: 404\).*hf download lab/net --local-dir",
    ):
        weights.locate("lab/net", "a", "b", "c")


@pytest.mark.parametrize("checkpoint", ["lab/net", "lab/net/model.safetensors"])
def test_the_version_follows_the_content_of_the_files(file, checkpoint):
    before = weights.version(checkpoint)
    os.utime(file, ns=(0, 0))
    assert weights.version(checkpoint) == before
    file.write_bytes(file.read_bytes()[:-1] + b"\0")
    os.utime(file, ns=(0, 0))
    assert weights.version(checkpoint) != before


def test_a_hub_id_is_its_own_version():
    assert weights.version("lab/remote") == "lab/remote"


def test_tensors_outlive_their_file(file):
    with weights.safetensors(file) as tensors:
        assert tensors.shapes == {"a": (2, 3), "b": (4,)}
        array = weights.on_device(tensors["a"])
    file.write_bytes(bytes(file.stat().st_size))
    np.testing.assert_array_equal(array, [[0, 2, 4], [1, 3, 5]])


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16, np.float64])
def test_other_precisions_are_read_as_float32(file, dtype):
    weights.save_safetensors(file, {"a": np.array([0.5, -3], dtype)})
    with weights.safetensors(file) as tensors:
        np.testing.assert_array_equal(
            tensors["a"], np.array([0.5, -3], np.float32), strict=True
        )


def test_check_names_the_first_faults_and_counts_the_rest(file):
    with weights.safetensors(file) as tensors:
        tensors.check({"a": (2, 3), "b": (4,), "c": (1,)}, optional={"c"})
        with pytest.raises(
            InputError,
            match=r"c is missing; a has shape \(2, 3\), not \(6,\); b is not a tensor",
        ):
            tensors.check({"a": (6,), "c": (1,)})
        with pytest.raises(InputError, match=r"e is missing; and 2 more$"):
            tensors.check(dict.fromkeys("cde", (1,)))


@pytest.mark.parametrize(("lost", "name"), [(1, "b"), (16, "b"), (17, "a")])
def test_a_truncated_file_is_refused_by_its_first_cut_tensor(file, lost, name):
    file.write_bytes(file.read_bytes()[:-lost])
    with (
        pytest.raises(InputError, match=f"truncated, from the tensor {name} on"),
        weights.safetensors(file),
    ):
        pass


@pytest.mark.parametrize(
    "content",
    [b"", b"version 1 of a Git LFS pointer", (99).to_bytes(8, "little") + b'{"a":'],
)
def test_any_other_broken_file_is_refused(file, content):
    file.write_bytes(content)
    with (
        pytest.raises(InputError, match="download or copy it again"),
        weights.safetensors(file),
    ):
        pass
