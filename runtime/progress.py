"""Progress bars with rates, on stderr."""

import logging
import time
from typing import Self

from rich import progress
from rich.console import Console

_SECONDS_BETWEEN_LOG_LINES = 30
_logger = logging.getLogger(__name__)


class Progress:
    """One bar for each phase of a job.

    When stderr is not a terminal, it prints an occasional line instead, and the bars at the end.
    """

    def __init__(self, visible: bool) -> None:
        self._bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(bar_width=20),
            progress.TaskProgressColumn(),
            progress.TextColumn("{task.fields[rate]}", justify="right"),
            progress.TimeRemainingColumn(elapsed_when_finished=True),
            progress.TextColumn("{task.fields[note]}"),
            console=Console(stderr=True, quiet=not visible),
            disable=not visible,
            redirect_stdout=False,
            refresh_per_second=5,
        )
        self._next_log_line = time.monotonic() + _SECONDS_BETWEEN_LOG_LINES

    def __enter__(self) -> Self:
        if self._bars.console.is_interactive:
            self._bars.start()
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._finish_bar()
        self._bars.live.transient = error is not None  # on an error, show only its message
        self._bars.live.stop()
        if self._bars.tasks and not (error or self._bars.console.is_interactive):
            self._bars.console.print(self._bars)

    def start(self, description: str, total: float | None, unit: str) -> None:
        """Add the bar for a new phase. `total` is None if it is not known."""
        _logger.info("%s%s", description, f": {total:,.0f} {unit}" if total else "")
        self._bars.add_task(description.ljust(14), total=total, unit=unit, rate="", note="")

    def advance(self, amount: float, note: str = "") -> None:
        """Move the newest bar. Safe to call from any thread."""
        task = self._bars.tasks[-1]
        rate = (task.completed + amount) / max(task.elapsed or 0, 1e-3)
        shown = f"{rate:,.0f} {task.fields['unit']}/s"
        self._bars.update(task.id, advance=amount, rate=shown, note=note)
        if not self._bars.console.is_interactive and time.monotonic() > self._next_log_line:
            self._next_log_line = time.monotonic() + _SECONDS_BETWEEN_LOG_LINES
            self._bars.console.print(self._bars.make_tasks_table([task]))

    def _finish_bar(self) -> None:
        """Fill the last bar, since its phase may have ended early or had no known total."""
        for task in self._bars.tasks[-1:]:
            self._bars.update(task.id, total=task.completed)
