"""Progress on stderr: live bars on a terminal, and a line per stage in a log."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from jaxbreak.core import activity

_SILENCE_S = 60  # the longest that a log goes without a line


@dataclass
class _Bar:
    """The progress bar of one stage.

    The jobs' estimates are guesses, so they are rescaled by how those finished so far
    turned out.
    """

    name: str
    subject: str
    estimates: Sequence[float]
    started: float = field(default_factory=time.monotonic)
    marked: float = field(default_factory=time.monotonic)  # when the latest job ended
    finished: int = 0
    running: activity.Activity = field(default_factory=activity.Activity)

    def left_s(self) -> float:
        prior = self.estimates[0]
        foreseen_s = sum(self.estimates[: self.finished])
        pace = (self.marked - self.started + prior) / (foreseen_s + prior)
        running, *waiting = self.estimates[self.finished :] or [0]
        running_s, since_s = pace * running, time.monotonic() - self.marked
        if share := self.running.share:
            running_s = since_s / share
        elif since_s > 0.8 * running_s:  # an overdue job is seldom nearly done
            running_s = since_s / 0.8
        return pace * sum(waiting) + running_s - since_s

    def share(self) -> float:
        if self.finished == len(self.estimates):
            return 1.0
        elapsed = time.monotonic() - self.started
        return elapsed / (elapsed + self.left_s())


class Progress:
    def __init__(self, console: Console) -> None:
        self._console, self._later_s, self._doing = console, 0.0, ""
        self._bars: list[_Bar] = []
        self._said = time.monotonic()

    def stage(
        self,
        name: str,
        estimates: Sequence[float],
        later_s: float = 0.0,
        subject: str = "",
    ) -> None:
        """Begin a stage of jobs, or add a round of them to the present stage.

        Args:
            later_s: The seconds of the training runs that are known to follow.
            subject: The problems that it is for. Each has bars of its own.
        """
        self._later_s = later_s
        self._bars = [bar for bar in self._bars if bar.subject == subject]
        if self._bars and self._bars[-1].name == name:
            self._bars[-1].estimates = [*self._bars[-1].estimates, *estimates]
            return
        self._bars.append(_Bar(name, subject, estimates))
        if not self._console.is_terminal:
            self.say(f"{self._title(self._bars[-1])} ({self._time_left()})")

    @contextmanager
    def job(self, description: str) -> Iterator[None]:
        with self.doing(description):
            yield
        self._bars[-1].finished += 1
        self._bars[-1].marked = time.monotonic()

    @contextmanager
    def doing(self, description: str) -> Iterator[None]:
        """Show what is under way. A log says so only after a long silence."""
        bar, self._doing = self._bars[-1], description

        def log() -> None:
            count = f"{bar.finished + 1}/{len(bar.estimates)}"
            self.say(f"  {count}, {self._time_left()}: {self._status()}")

        logs = activity.repeating(
            log, lambda: self._said + _SILENCE_S - time.monotonic()
        )
        try:
            with (
                activity.watched() as bar.running,
                nullcontext() if self._console.is_terminal else logs,
            ):
                yield
        finally:
            bar.running, self._doing = activity.Activity(), ""

    def _title(self, bar: _Bar) -> str:
        return f"{bar.subject}: {bar.name.lower()}" if bar.subject else bar.name

    def _status(self) -> str:
        words = self._bars[-1].running.words if self._bars else ""
        return f"{self._doing} ({words})" if words else self._doing

    def ended(self, description: str) -> None:
        """Count a job that ran elsewhere as finished."""
        with self.job(f"ended: {description}"):
            pass

    def say(self, message: str) -> None:
        self._said = time.monotonic()
        self._console.print(Text(message), soft_wrap=True)

    def __rich__(self) -> RenderableType:
        table = Table.grid(padding=(0, 2))
        for bar in self._bars:
            running = bar.finished < len(bar.estimates)
            time_column = (
                self._time_left()
                if running
                else f"took {_clock(bar.marked - bar.started)}"
            )
            table.add_row(
                bar.name,
                ProgressBar(1, bar.share(), 20),
                f"{bar.finished}/{len(bar.estimates)}",
                time_column,
            )
        outer = Table.grid()
        outer.add_row(table)
        outer.add_row(
            Text(self._status(), style="dim", no_wrap=True, overflow="ellipsis")
        )
        return outer

    def _time_left(self) -> str:
        return f"at least {_clock(self._bars[-1].left_s() + self._later_s)} left"


@contextmanager
def progress(show: bool) -> Iterator[Progress]:
    console = Console(stderr=True, quiet=not show)
    tracker = Progress(console)
    if console.is_terminal:
        # Drawing takes time from the jobs being timed, so it is done once a second.
        with Live(
            tracker, console=console, refresh_per_second=1, redirect_stdout=False
        ):
            yield tracker
    else:
        yield tracker


def _clock(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes}:{seconds:02}"
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
