"""A Python function as an agent."""

import asyncio
import functools
import importlib
import inspect
import sys
import traceback
from collections.abc import Callable
from concurrent.futures import wait
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field

from evoshard.agents.job import Job, TurnResult, in_background
from evoshard.agents.solver import Solver
from evoshard.errors import EvoshardError, Refused, Stopped, suggestion
from evoshard.files.stored import digest
from evoshard.files.text import anchored


def import_function(path: str, folder: Path) -> Callable[..., Any]:
    """Find `module:function`. The module may be installed, or lie in `folder`."""
    module_name, _, name = path.rpartition(":" if ":" in path else ".")
    if not module_name or not name:
        raise Refused(f"{path} is not an import path. Write it as module:function.")
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    importlib.invalidate_caches()
    try:
        module = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:  # The user's module can raise anything.
        raise Refused(
            f"{module_name} cannot be imported ({type(error).__name__}: {error}). "
            f"Mend it, and install it or put it in {folder}."
        ) from None
    function: object = getattr(module, name, None)
    if not callable(function):
        hint = suggestion(name, vars(module))
        raise Refused(f"{module_name} has no function {name}{hint}. Correct the import path.")
    return function


class Function(Solver):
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

    @property
    def has_our_variables(self) -> bool:
        return True

    def located(self, folder: Path) -> Self:
        return self.model_copy(update={"folder": anchored(folder, self.folder).resolve()})

    def behaviour(self) -> object:
        source = getattr(inspect.getmodule(self._function), "__file__", None)
        return super().behaviour(), digest(Path(source).read_bytes()) if source else None

    def check(self) -> list[str]:
        try:
            inspect.signature(self._function).bind("job")
        except TypeError:
            raise Refused(f"{self.function} has to take one argument, the job. Mend it.") from None
        return []

    def work(self, job: Job) -> TurnResult:
        job.log("user", job.statement)
        call = in_background(functools.partial(self._call, job))
        while not call.done() and job.deadline.left and not job.sandbox.closed:
            wait([call], min(job.deadline.left, 0.5))
        # A thread cannot be killed, but it can be cut off from the sandbox.
        job.over = True
        if job.sandbox.closed:
            raise Stopped
        if not call.done() or not job.deadline.left:
            return TurnResult("timeout")
        if (error := call.exception()) is None:
            answer = result if isinstance(result := call.result(), str) else ""
            job.log("assistant", answer)
            return TurnResult("finished", answer)
        if isinstance(error, EvoshardError):
            raise error
        job.log("assistant", "".join(traceback.format_exception(error)))
        return TurnResult(
            "crashed", detail=job.secrets.hidden(f"{type(error).__name__}: {error}")[:500]
        )

    def _call(self, job: Job) -> object:
        result = self._function(job)
        return asyncio.run(result) if inspect.iscoroutine(result) else result

    @functools.cached_property
    def _function(self) -> Callable[..., Any]:
        return import_function(self.function, self.folder)
