"""Which samples of a data set train, validate and test."""

from dataclasses import dataclass

import numpy as np

from jaxbreak.core.errors import InputError
from jaxbreak.core.layout import SPLITS, Split
from jaxbreak.solvers.data import inspection
from jaxbreak.storage.outside.samples import Samples

_SHOWN_FILES, _SHOWN_RUNS = 3, 16


@dataclass(frozen=True)
class Splits:
    """The numbers of each split's samples in a data set.

    Attributes:
        changes: How the rows differ from the plain rule, which keeps published splits
            and takes any other from the end of the training samples.
    """

    rows: dict[Split, np.ndarray]
    changes: tuple[object, ...] = ()


def split(samples: Samples, tests: int, validation: int, how: str | None) -> Splits:
    """Hold samples out, so that the test set is neither a copy nor an extreme.

    Args:
        how: The setting `split`.
    """
    counts: dict[Split, int] = {"test": tests, "validation": validation}
    pools = {name: samples.published(name) for name in SPLITS}
    if not tests or len(samples) <= tests + validation:
        return Splits(_held_out(pools, counts))
    changes: list[object] = []
    for name, pool in pools.items():
        if _needs_shuffling(samples, name, pool, tests, how):
            pools[name] = np.random.RandomState(0).permutation(pool)
            changes.append(name)
    rows = _held_out(pools, counts)
    held = np.concatenate([rows["test"], rows["validation"]])
    groups = inspection.copies(samples, held)
    is_shuffled = "test" in changes or how == "shuffled"
    if _leaks(rows, groups, "test").size or _leaks(rows, groups, "validation").size:
        rows = _without_copies(samples, pools, counts, groups, how)
        changes += [rows["test"], rows["validation"]]
    if is_shuffled:
        rows["test"] = np.sort(rows["test"])
    return Splits(rows, tuple(changes))


def described(samples: Samples, rows: np.ndarray) -> str:
    """Which files and rows these samples are."""
    origins = samples.origins(rows)
    is_ambiguous = len({file.name for file in samples.files}) < len(samples.files)
    phrases = [
        f"{'/'.join(file.parts[-1 - is_ambiguous :])}, {_runs(own)}"
        for file, own in list(origins.items())[:_SHOWN_FILES]
    ]
    if (more := len(origins) - _SHOWN_FILES) > 0:
        phrases.append(f"and {more:,} more, up to {list(origins)[-1].name}")
    return "; ".join(phrases)


def _needs_shuffling(
    samples: Samples, name: Split, pool: np.ndarray, tests: int, how: str | None
) -> bool:
    """Whether to take a split's samples at random.

    A study takes only the first few of a published split, so a sorted one is shuffled.
    Without a published test set, that choice is the user's.
    """
    if len(samples.published("test")):
        is_whole = name == "test" and len(pool) <= tests
        return not is_whole and (
            how == "shuffled" or bool(inspection.sorted_by(samples, pool[::-1], tests))
        )
    if how is None and (trait := inspection.sorted_by(samples, pool, tests)):
        raise InputError(
            f"split: the samples are sorted by {trait}, so the last {tests} are unlike "
            'the rest; set split = "shuffled" to test on samples from all over, or '
            'split = "last" to test on that end'
        )
    return how == "shuffled" and name == "train"


def _held_out(
    pools: dict[Split, np.ndarray],
    counts: dict[Split, int],
    is_free: dict[Split, np.ndarray] | None = None,
) -> dict[Split, np.ndarray]:
    """The first rows of each published split, or else the last training rows.

    Args:
        is_free: For each split, which samples it may take.
    """
    rows: dict[Split, np.ndarray] = {"train": pools["train"]}
    for name, count in counts.items():
        pool = pools[name] if len(pools[name]) else rows["train"][::-1]
        rows[name] = (pool[is_free[name][pool]] if is_free else pool)[:count]
        if not len(pools[name]):
            rows[name] = rows[name][::-1]
            rows["train"] = rows["train"][~np.isin(rows["train"], rows[name])]
    return rows


def _leaks(
    rows: dict[Split, np.ndarray], groups: np.ndarray, name: Split
) -> np.ndarray:
    """The samples of a split that have a copy in one that a model sees earlier."""
    earlier = np.concatenate([rows[other] for other in SPLITS[: SPLITS.index(name)]])
    return rows[name][np.isin(groups[rows[name]], groups[earlier])]


def _without_copies(
    samples: Samples,
    pools: dict[Split, np.ndarray],
    counts: dict[Split, int],
    groups: np.ndarray,
    how: str | None,
) -> dict[Split, np.ndarray]:
    """Hold out only samples of which no copy is trained on.

    A model that was trained elsewhere may have seen the samples that then take the
    copies' place. So unless the test set is published, the user has to ask for that.
    """
    is_free = {
        name: ~np.isin(groups, groups[_leaks(pools, groups, name)])
        if len(pools[name])
        else np.bincount(groups)[groups] == 1
        for name in counts
    }
    plain, rows = _held_out(pools, counts), _held_out(pools, counts, is_free)
    is_enough = all(len(rows[name]) == len(plain[name]) for name in counts)
    leaks = _leaks(plain, groups, "test")
    if not leaks.size:
        return rows if is_enough and set(rows["test"]) == set(plain["test"]) else plain
    if is_enough and (how or len(pools["test"])):
        return rows
    twins = np.flatnonzero(groups == groups[leaks[0]])
    twin = twins[~np.isin(twins, plain["test"])][:1]
    remedy = ', or set split = "last" to test on others' * is_enough
    raise InputError(
        f"{len(leaks)} of the {len(plain['test'])} test samples are copies of training "
        f"samples, as {described(samples, leaks[:1])} is of "
        f"{described(samples, twin)}; remove the copies{remedy}"
    )


def _runs(rows: np.ndarray) -> str:
    runs = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
    if len(runs) > _SHOWN_RUNS:
        return f"{len(rows):,} of the rows {rows[0]} to {rows[-1]}"
    spans = [f"{run[0]}" + f" to {run[-1]}" * (len(run) > 1) for run in runs]
    return f"row{'s' * (len(rows) > 1)} {', '.join(spans)}"
