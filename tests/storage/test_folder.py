import pickle

import pytest

from jaxbreak.core.errors import InputError
from jaxbreak.storage.folder import RunFolder
from jaxbreak.storage.records import Seconds


def test_a_record_that_was_read_follows_what_other_processes_do_to_it(tmp_path):
    ours, theirs = RunFolder(tmp_path), RunFolder(tmp_path)
    for seconds in (1, 2):
        theirs.write("price", Seconds(seconds=seconds))
        assert ours.read("price", Seconds).seconds == seconds
    assert pickle.dumps(ours) == pickle.dumps(theirs)
    (tmp_path / "records/price.json").write_text("{")
    with pytest.raises(InputError, match="damaged"):
        ours.read("price", Seconds)
    theirs.forget("price")
    with pytest.raises(InputError, match="missing"):
        ours.read("price", Seconds)
