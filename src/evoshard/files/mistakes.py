"""Pydantic's validation errors, in the words of the user's file."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, get_args

from pydantic import BaseModel, ValidationError

from evoshard.errors import suggestion

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

Location = Sequence[int | str]


def mistakes(model: type[BaseModel], values: object, error: ValidationError) -> list[str]:
    """One for each place that is wrong. A mistyped key is not also told as a missing one."""
    found: dict[str, str] = {}
    meant = set()
    for item in error.errors():
        path = list(_written(item, values))
        name = ".".join(path)
        if item["type"] == "extra_forbidden":
            known = _fields_at(model, item["loc"][:-1])
            hint = suggestion(path[-1], known)
            meant |= {".".join([*path[:-1], each]) for each in known if f" {each}?" in hint}
            found[name] = f"{name} is not a setting{hint}. Correct or remove it."
        else:
            # Each member of a union has an error of its own, and the first is the usual form's.
            found.setdefault(name, _told(name, item))
    return [told for name, told in found.items() if name not in meant or told != _missing(name)]


def _told(name: str, item: "ErrorDetails") -> str:
    given, wanted = item["input"], item["msg"]
    if item["type"] == "missing":
        return _missing(name)
    if item["type"] == "value_error":
        return f"{name}{': ' if name else ''}{item['ctx']['error']}"
    if item["type"] in ("model_type", "dict_type"):
        wanted = "Write it as `name: value`, one a line"
    elif item["type"] in ("tuple_type", "list_type"):
        wanted = "Write it as a list, like [a, b]"
    if isinstance(given, str | int | float):
        shown = f"{given!r:.80}"
        if item["type"] == "literal_error":
            shown += suggestion(str(given), item["ctx"]["expected"].split("'")[1::2])
    else:
        shown = "empty" if given is None else "a mapping" if isinstance(given, dict) else "a list"
    return f"{name} is {shown}. {wanted}."


def _missing(name: str) -> str:
    return f"{name} is missing. Add it."


def _written(item: "ErrorDetails", values: object) -> Iterator[str]:
    """The keys that lead to an error, without the names that pydantic gives a union's members."""
    for depth, part in enumerate(item["loc"], 1):
        members = dict(enumerate(values)) if isinstance(values, list | tuple) else values
        if isinstance(members, Mapping) and part in members:
            values = members[part]
        elif depth < len(item["loc"]) or item["type"] not in ("missing", "extra_forbidden"):
            continue
        yield str(part)


def _fields_at(model: type[BaseModel], location: Location) -> list[str]:
    owners = [model]
    for part in location:
        # Where a union is told apart by a tag, the tag is a part of the location.
        tagged = [each for each in owners if each.__name__ == part]
        fields = [each.model_fields[part] for each in owners if part in each.model_fields]
        owners = tagged or [m for field in fields for m in _models_in(field.annotation)] or owners
    return [field for owner in owners for field in owner.model_fields]


def _models_in(annotation: object) -> list[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for each in get_args(annotation) for model in _models_in(each)]
