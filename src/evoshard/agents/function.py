"""A Python function as an agent."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field

from evoshard import plugins
from evoshard.agents.base import Agent
from evoshard.agents.job import Job
from evoshard.errors import Refused
from evoshard.files.text import anchored


class Function(Agent):
    """Called on this machine with a Job, through which it reaches the sandbox."""

    not_behaviour = frozenset({"folder"})

    type: Literal["python"] = "python"
    function: str = Field(min_length=1)
    """`module:function`. What it returns, if that is text, is its answer."""
    folder: Path = Path()
    """Where the module is, if it is not installed."""

    @property
    def label(self) -> str:
        return f"python:{self.function}"

    def located(self, folder: Path) -> Self:
        return self.model_copy(update={"folder": anchored(folder, self.folder).resolve()})

    def behaviour(self) -> object:
        return super().behaviour(), plugins.source_digest(self._function)

    def check(self) -> list[str]:
        try:
            inspect.signature(self._function).bind("job")
        except TypeError:
            raise Refused(f"{self.function} has to take one argument, the job. Mend it.") from None
        return []

    def run(self, job: Job) -> Any:
        return self._function(job)

    @functools.cached_property
    def _function(self) -> Callable[..., Any]:
        return plugins.import_function(self.function, self.folder)
