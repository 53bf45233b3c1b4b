"""The splits that a data set's authors gave it by the names of files or folders."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import reduce
from operator import and_
from pathlib import Path

from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import Split

_STEMS: dict[Split, str] = {
    "train": "train(ing)?|trn",
    "validation": "val(id|idate|idation|idating)?|dev",
    "test": "test(ing)?|tst|eval(uation)?|hold(out)?|held(out)?",
}
_ENDING = "(s|set|data|dataset|samples|split)?"
_WORD = re.compile("[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def of_files(paths: Sequence[Path]) -> list[Split]:
    """The split of each file, by its name or else by that of a folder above it.

    A word that is in every name, as in `testcase_train`, names no split.
    """
    levels = zip(*([p.stem, *reversed(p.parent.parts)] for p in paths), strict=False)
    for names in levels:
        found = _told_apart(names, _words)
        if not any(found):
            found = _told_apart(names, _run_together)
            found = found if all(found) else []
        if any(found):
            return _settled(paths, found)
    return ["train"] * len(paths)


def usable(splits: Sequence[Split]) -> list[Split]:
    """These splits, if some train and some do not. Validation data can test."""
    if "train" not in splits or set(splits) == {"train"}:
        return ["train"] * len(splits)
    if "test" in splits:
        return list(splits)
    return ["test" if split == "validation" else split for split in splits]


def is_named(path: Path) -> bool:
    return bool(_words(path.stem))


def are_one_array(paths: Sequence[Path]) -> bool:
    """Whether these files' names differ in a split, and otherwise only in numbers."""
    rests = {
        tuple(word for word in _WORD.findall(path.stem) if not _words(word))
        for path in paths
    }
    return len(rests) == 1 and any(_told_apart([p.stem for p in paths], _words))


def _settled(paths: Sequence[Path], found: Sequence[list[Split]]) -> list[Split]:
    """Files without a split train, unless they stand beside training files alone."""
    is_untested = all(own in ([], ["train"]) for own in found)
    for path, own in zip(paths, found, strict=True):
        if len(own) > 1 or (is_untested and not own):
            raise InputError(
                f"other files are named after their split, and {path.name} is not "
                "after one; put `train` or `test` in its name, or leave it out by a "
                "pattern"
            )
    return usable([own[0] if own else "train" for own in found])


def _told_apart(
    names: Sequence[str], find: Callable[[str], Counter[Split]]
) -> list[list[Split]]:
    counts = list(map(find, names))
    shared = reduce(and_, counts)
    return [list(own - shared) for own in counts]


def _words(name: str) -> Counter[Split]:
    return Counter(
        split
        for word in _WORD.findall(name)
        for split, stem in _STEMS.items()
        if re.fullmatch(f"({stem}){_ENDING}", word.lower())
    )


def _run_together(name: str) -> Counter[Split]:
    """The splits in a name such as `burgerstrain`."""
    parts: dict[Split, str] = {"train": "train", "validation": "val", "test": "test"}
    return +Counter({split: name.lower().count(part) for split, part in parts.items()})
