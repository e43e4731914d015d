"""How a job is described: as stages of parallel tasks, with single steps between them.

Each one declares the folders of work files that it reads and writes, and the engine removes a
folder as soon as nothing later reads it. Files at the top of the work folder stay until the end.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple


class Step(NamedTuple):
    """Work that runs once, on one worker, after everything before it has finished."""

    run: Callable[[Any], None]  # called with the job
    reads: Sequence[str] = ()
    writes: Sequence[str] = ()


class Stage(NamedTuple):
    """Tasks that run in parallel. Running a task twice must write the same files."""

    name: str
    list_tasks: Callable[[Any], list[float]]  # returns each task's size, for the progress bar
    run: Callable[[Any, int], None]  # called with the job and a task's number
    unit: str  # the unit of those sizes, such as "rows"
    reads: Sequence[str] = ()
    writes: Sequence[str] = ()
    is_done: Callable[[Any, int], bool] | None = None  # for tasks that write to the output
    # `schedule` fills in the rest.
    setup: Sequence[Step] = ()  # the preceding steps, which run when the stage opens
    obsolete: Sequence[str] = ()  # the folders to remove after those steps

    @property
    def slug(self) -> str:
        return self.name.lower().replace(" ", "-")


Workflow = Sequence[Stage | Step]  # the last item is the step that commits the output


def schedule(workflow: Workflow) -> list[Stage]:
    """Return the stages, each with the steps that precede it and the folders it no longer needs."""
    stages, setup, written = [], list[Step](), set[str]()
    for at, item in enumerate(workflow):
        if isinstance(item, Step):
            setup.append(item)
        else:
            obsolete = written - {folder for later in workflow[at:] for folder in later.reads}
            stages.append(item._replace(setup=setup, obsolete=sorted(obsolete)))
            setup, written = [], written - obsolete
        written |= {*item.writes}
    return stages
