"""The error that a user can mend, and the wording that helps them do it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """A mistake in a study, an argument or a user's object.

    Commands print it without a traceback.
    """


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """Say that `name` is not a known `kind`, and offer the nearest name or else all of
    them.
    """
    names = sorted(known)
    folded = {candidate.lower(): candidate for candidate in names}
    if nearest := get_close_matches(name.lower(), folded, n=1):
        return f"unknown {kind} {name!r}; did you mean {folded[nearest[0]]!r}?"
    return f"unknown {kind} {name!r}; " + (
        f"choose from {', '.join(names)}" if names else "none is accepted here"
    )


@contextmanager
def within(place: str) -> Iterator[None]:
    """Prefix any `InputError` with the file or key where it arose."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error.__cause__


@contextmanager
def blame(culprit: str) -> Iterator[None]:
    """Turn whatever a user's own code raises, while it is being checked, into an
    `InputError` that names it.
    """
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        summary = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{culprit} raised {type(error).__name__}: {summary}"
        ) from error
