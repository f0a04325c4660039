"""A function that is given as `agent=` in Python, as from a notebook, and so has no file."""

import argparse
import contextlib
import dis
import functools
import inspect
import itertools
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, SimpleNamespace
from typing import Any, Literal

from evoshard import plugins
from evoshard.agents.base import Agent
from evoshard.agents.job import Job
from evoshard.agents.sources import file_digest, is_input, settings_among
from evoshard.errors import Refused
from evoshard.files.stored import digest

_functions: dict[str, Callable[..., Any]] = {}
_PLAIN = (str, bytes, int, float, bool, type(None))
_CHANGING = ("append", "extend", "insert", "add", "update", "setdefault", "pop", "remove", "clear")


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
    written: set[str] = set()
    for _ in range(2):  # The first walk finds what the code writes to.
        parts = list(_parts(function, {}, written))
    return f"{name}-{digest(parts)[:16]}"


def _parts(value: object, seen: dict[int, object], written: set[str]) -> Iterator[object]:
    """What decides how a value behaves.

    What the code itself changes, by a name in `written`, is where it notes what it has done.
    """
    if isinstance(value, (*_PLAIN, os.PathLike)):
        yield repr(value)
        if isinstance(value, str | Path) and _is_prompt(Path(value)):
            yield file_digest(Path(value))
        return
    if id(value) in seen:
        return
    seen[id(value)] = value  # Held, so that no other value gets its id.
    members: list[object] = []
    named: dict[str, object] = {}
    if isinstance(value, tuple | list):
        members = [len(value), *value]
    elif isinstance(value, set | frozenset):
        members = [*sorted(map(repr, value))]
    elif isinstance(value, dict):
        members = [len(value), *itertools.chain(*value.items())]
    elif isinstance(value, CodeType):
        written.update(_written_by(value))
        members = [value.co_code, *value.co_names, *value.co_consts]
        if not {"environ", "getenv"}.isdisjoint(value.co_names):
            texts = [each for each in value.co_consts if isinstance(each, str)]
            yield settings_among(each for each in texts if each.isidentifier())
    elif isinstance(value, functools.partial):
        members, named = [value.func, *value.args], value.keywords
    elif inspect.ismethod(value):
        members = [value.__func__, value.__self__]
    elif isinstance(value, staticmethod | classmethod | property):
        members = [value.fget if isinstance(value, property) else value.__func__]
    elif isinstance(value, SimpleNamespace | argparse.Namespace):
        named = vars(value)
    elif not _is_users(value):
        yield getattr(value, "__name__", type(value).__name__)
    elif inspect.ismodule(value):
        yield plugins.source_digest(value)
    elif inspect.isfunction(value):
        members = [value.__code__, *(value.__defaults__ or ())]
        named = {name: value.__globals__.get(name) for name in _names(value.__code__)}
        named |= value.__kwdefaults__ or {}
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # It has no value yet.
                named[name] = cell.cell_contents
    elif inspect.isclass(value):
        members = [*value.__bases__]
        named = {k: v for k, v in vars(value).items() if not _is_internal(k, v)}
    else:
        slots = {name: getattr(value, name, None) for name in getattr(value, "__slots__", ())}
        members, named = [type(value)], slots | dict(getattr(value, "__dict__", {}))
    for name, each in named.items():
        is_note = name in written and isinstance(each, (*_PLAIN, list, dict, set))
        members += () if is_note else (name, each)
    for member in members:
        yield from _parts(member, seen, written)


def _is_internal(name: str, value: object) -> bool:
    """Python and libraries keep tables of their own in a class."""
    return name[0] == name[-1] == "_" and not inspect.isfunction(value)


def _is_prompt(path: Path) -> bool:
    return (is_input(path) or path.suffix == ".md") and os.path.isfile(path)  # noqa: PTH113


def _names(code: CodeType) -> Iterator[str]:
    """The globals that it reads. `job.run` does not read one that is called `run`."""
    reading = ("LOAD_GLOBAL", "LOAD_NAME")
    yield from (step.argval for step in dis.get_instructions(code) if step.opname in reading)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _written_by(code: CodeType) -> Iterator[str]:
    """`calls` for `calls.append(x)`, `calls[x] = y`, or `calls += 1` of an outer variable."""
    steps = list(dis.get_instructions(code))
    starts = [(p.lineno, p.col_offset) if (p := step.positions) else None for step in steps]
    changing = set()
    for step, start in zip(steps, starts, strict=True):
        is_outer = step.opname == "STORE_DEREF" and step.argval in code.co_freevars
        is_call = step.opname in ("LOAD_ATTR", "LOAD_METHOD") and step.argval in _CHANGING
        if is_outer or is_call or step.opname in ("STORE_GLOBAL", "STORE_SUBSCR"):
            changing.add(start)
    if code.co_name != "__init__":
        for step, start in zip(steps, starts, strict=True):
            if start in changing and isinstance(step.argval, str):
                yield step.argval


def _is_users(value: object) -> bool:
    name = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
    name = name if isinstance(name, str) else type(value).__module__
    if name.partition(".")[0] in (*sys.stdlib_module_names, "evoshard"):
        return False
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    return name == "__main__" or "-packages" not in file
