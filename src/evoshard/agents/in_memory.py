"""A function that is given as `agent=` in Python, as from a notebook, and so has no file."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any, Literal

from evoshard import plugins
from evoshard.agents.base import Agent
from evoshard.agents.job import Job
from evoshard.errors import Refused
from evoshard.files.stored import digest

_functions: dict[str, Callable[..., Any]] = {}
_PLAIN = (str, bytes, int, float, bool, type(None))


def register(function: Callable[..., Any]) -> str:
    """Returns the `--agent` that runs this function in this process."""
    key = _key(function)
    _functions[key] = function
    return f"function:{key}"


class InMemory(Agent):
    type: Literal["function"] = "function"
    key: str
    """Its name, and a digest of its code and of the values that it refers to."""

    @property
    def label(self) -> str:
        return f"python:{self.key.rpartition('-')[0]}"

    def check(self) -> list[str]:
        if self.key not in _functions:
            raise Refused(
                f"The agent {self.label} was a function in another Python process. Resume with the "
                "same call of `evoshard.run`, or for Dask give it as python:MODULE:FUNCTION."
            )
        try:
            inspect.signature(_functions[self.key]).bind("job")
        except TypeError:
            raise Refused(f"{self.label} has to take one argument, the job. Mend it.") from None
        if _key(_functions[self.key]) != self.key:
            raise Refused(
                f"A value or a function that {self.label} uses has changed since its run began. "
                "Put it back, or start again with another `out`."
            )
        return []

    def run(self, job: Job) -> Any:
        return _functions[self.key](job)


def _key(function: Callable[..., Any]) -> str:
    inner = function.func if isinstance(function, functools.partial) else function
    name = getattr(inner, "__name__", type(inner).__name__).strip("<>")
    return f"{name}-{digest(list(_parts(function, set())))[:16]}"


def _parts(value: object, seen: set[int]) -> Iterator[object]:
    """What decides how a value behaves. Lists and dictionaries count only as CONSTANTS.

    Others are as often where an agent notes what it has done.
    """
    if isinstance(value, _PLAIN):
        yield repr(value)
        return
    if id(value) in seen:
        return
    seen.add(id(value))
    members: list[object] = []
    if isinstance(value, tuple | frozenset):
        members += value if isinstance(value, tuple) else sorted(map(repr, value))
    elif isinstance(value, CodeType):
        members = [value.co_code, *value.co_names, *value.co_consts]
    elif isinstance(value, functools.partial):
        members = [value.func, *value.args, *(e for pair in value.keywords.items() for e in pair)]
    elif inspect.ismethod(value):
        members = [value.__func__, value.__self__]
    elif not _is_users(value):
        yield getattr(value, "__name__", type(value).__name__)
    elif inspect.ismodule(value):
        yield plugins.source_digest(value)
    elif inspect.isfunction(value):
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        scope = {name: value.__globals__.get(name) for name in _names(value.__code__)}
        scope |= {name: cell.cell_contents for name, cell in cells}
        defaults = [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
        members = [value.__code__, *defaults, *_constants(scope)]
    elif inspect.isclass(value):
        members = [*value.__bases__, *_constants(vars(value))]
    else:
        members = [type(value), *_constants(getattr(value, "__dict__", {}))]
    for member in members:
        yield from _parts(member, seen)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _constants(scope: Any) -> list[object]:
    return [
        repr(value) if isinstance(value, list | dict) and name.isupper() else value
        for name, value in scope.items()
        if name not in ("__module__", "__dict__", "__weakref__", "__firstlineno__")
    ]


def _is_users(value: object) -> bool:
    name = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
    name = name if isinstance(name, str) else type(value).__module__
    if name.partition(".")[0] in (*sys.stdlib_module_names, "evoshard"):
        return False
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    return name == "__main__" or "-packages" not in file
