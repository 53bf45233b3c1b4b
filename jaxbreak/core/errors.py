"""The error that a user can mend, and the wording that helps them do it."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

_LONGEST_CAUSE = 500
_LONGEST_MESSAGE = 4000


class InputError(ValueError):
    """A mistake in a study, an argument or a user's object.

    Commands print it without a traceback. A message that quotes too much keeps its two
    ends, which hold the place and the remedy.
    """

    def __init__(self, message: str = "") -> None:
        if len(message) > _LONGEST_MESSAGE:
            kept = _LONGEST_MESSAGE // 4
            message = f"{message[:kept]} [...] {message[-kept:]}"
        super().__init__(message)


class SolverFailed(InputError):
    """A solver gave no usable answer at one fidelity. The rest of a study goes on."""


class Diverged(SolverFailed):
    """A rung's solution of one sample is not finite."""

    def __init__(self, message: str = "", sample: int = 0) -> None:
        super().__init__(message)
        self.sample = sample


def is_mistake(error: Exception) -> bool:
    """Whether a study must stop, until the user has mended the cause."""
    return isinstance(error, InputError) and not isinstance(error, SolverFailed)


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """Word the message for a `name` that is not among the `known` names of a `kind`."""
    return f"unknown {kind} {name!r}; {suggestion(name, known)}"


def suggestion(name: str, known: Iterable[str]) -> str:
    """Offer the known name that is nearest to a mistyped one, or else list them all."""
    names = sorted(known)
    folded = {candidate.lower(): candidate for candidate in names}
    if nearest := get_close_matches(name.lower(), folded, n=1):
        return f"did you mean {folded[nearest[0]]!r}?"
    return f"choose from {', '.join(names)}" if names else "none is accepted here"


@contextmanager
def within(place: str) -> Iterator[None]:
    """Prefix any `InputError` with the file or key where it arose."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{place}: {error}") from error.__cause__


@contextmanager
def blame(culprit: str) -> Iterator[None]:
    """Turn whatever a user's code raises into an `InputError` that names `culprit`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{culprit} raised {cause(error)}") from error


def cause(error: Exception) -> str:
    """An exception in one line, or whole if it was written for the user."""
    if isinstance(error, InputError):
        return str(error)
    # XLA wraps what a callback raises, as Diffrax does at `max_steps`, in a traceback.
    if wrapped := re.findall(r"^[\w.]*Error: (.+)", str(error), re.MULTILINE):
        return wrapped[-1][:_LONGEST_CAUSE]
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:_LONGEST_CAUSE]}"
