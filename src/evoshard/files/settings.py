"""Files of settings, in YAML or JSON, and their validation, with errors in the file's own words."""

import contextlib
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from evoshard.errors import Refused, suggestion
from evoshard.files.rows import Cursor
from evoshard.files.stored import FORMAT_VERSION, check_version
from evoshard.files.text import (
    MAX_DEPTH,
    MAX_SETTINGS_BYTES,
    TOO_DEEP,
    plain_name,
    read_text,
    unfenced,
)
from evoshard.files.yaml_text import EXPONENT, Bare, parse_yaml

_MOST_MISTAKES = 20

Model = TypeVar("Model", bound=BaseModel)


class StrictModel(BaseModel):
    """Immutable, with no unknown key. It converts text only if validated with `strict=False`."""

    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, allow_inf_nan=False)


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a YAML or JSON mapping. Numbers are left as text, and in YAML truth values too."""
    text = unfenced(read_text(path, MAX_SETTINGS_BYTES))
    content = None
    # YAML is not quite a superset: it refuses some tabs, and escaped emoji.
    if path.suffix.lower() == ".json":
        content = _json(text, path)
    elif text.lstrip().startswith("{"):
        with contextlib.suppress(Refused):
            content = _json(text, path)
    if content is None:
        content = parse_yaml(text, path)
    if not isinstance(content, dict):
        raise Refused(f"{path} holds no settings. Write them as `name: value`, one a line.")
    return {str(key): value for key, value in content.items()}


def _json(text: str, path: Path) -> Any:
    # The cursor holds the text to the limits, and tells a mistake by its line.
    Cursor(text, path).only_value()
    try:
        return json.loads(text, parse_int=Bare, parse_float=Bare, object_pairs_hook=_object)
    except ValueError as error:
        raise Refused(f"{path} is not valid JSON ({error}). Mend it.") from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"{key} is set twice")
    for key, value in pairs:
        if isinstance(value, str) and "\0" in value:
            raise ValueError(f"{key} holds a NUL character")
    return dict(pairs)


def typed(value: object, *, exact: bool = False, depth: int = 0) -> Any:
    """Convert what `read_yaml` left as text, where no model says what type it has.

    With `exact`, what would not be spelled the same again, such as 3.10 or `off`, stays text.
    """
    if depth > MAX_DEPTH:
        raise ValueError(TOO_DEEP)
    if isinstance(value, dict):
        return {str(k): typed(each, exact=exact, depth=depth + 1) for k, each in value.items()}
    if isinstance(value, list | tuple):
        return [typed(each, exact=exact, depth=depth + 1) for each in value]
    if isinstance(value, Bare):
        text = str(value)
        converted = float(text) if EXPONENT.match(text) else yaml.safe_load(text)
        is_spoiled = isinstance(converted, bool) or str(converted) != text
        return text if exact and is_spoiled else converted
    if not isinstance(value, str | int | float | None):
        raise ValueError("it holds something other than text, numbers, lists and mappings.")
    return value


def yaml_bytes(values: Mapping[str, Any]) -> bytes:
    """Settings under a format version, which `unstamped` takes off again."""
    stamped = {"format_version": FORMAT_VERSION, **values}
    return yaml.safe_dump(stamped, sort_keys=False, allow_unicode=True).encode()


def unstamped(values: Mapping[str, Any], place: str) -> dict[str, Any]:
    rest = dict(values)
    if str(rest.get("format_version")).isdecimal():
        check_version(int(str(rest.pop("format_version"))[:20]), Path(place))
    return rest


def plain_keys(values: Mapping[Any, Any], place: str) -> dict[str, Any]:
    """Spell keys as the models do, so that `Only-Shard` is `only_shard`."""
    plain: dict[str, Any] = {}
    for key, value in values.items():
        name = plain_name(str(key))
        if name in plain:
            raise Refused(f"{place}: {name} is set twice. Remove one.")
        plain[name] = value
    return plain


def validated(
    model: type[Model], values: Mapping[str, Any], place: str, *, strict: bool | None = None
) -> Model:
    """Build a model from a user's values, or refuse with all that is wrong at `place`."""
    try:
        return model.model_validate(values, strict=strict)
    except ValidationError as error:
        found = _mistakes(model, values, error)[:_MOST_MISTAKES]
        raise Refused(*(f"{place}: {each}" if place else each for each in found)) from None


def _mistakes(model: type[BaseModel], values: object, error: ValidationError) -> list[str]:
    """Word pydantic's errors, one for each key. A mistyped key is not also reported as missing."""
    found: dict[str, str] = {}
    meant = set()
    for item in error.errors():
        path = list(_keys_to(item, values))
        name = ".".join(path)
        if item["type"] == "extra_forbidden":
            known = _fields_at(model, item["loc"][:-1])
            hint = suggestion(path[-1], known)
            meant |= {".".join([*path[:-1], each]) for each in known if f" {each}?" in hint}
            found[name] = f"{name} is not a setting{hint}. Correct or remove it."
        else:
            # Each member of a union has an error of its own, and the first is the usual form's.
            found.setdefault(name, _message(name, item))
    return [told for name, told in found.items() if name not in meant or told != _missing(name)]


def _message(name: str, item: Mapping[str, Any]) -> str:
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


def _keys_to(item: Mapping[str, Any], values: object) -> Iterator[str]:
    """The keys that lead to an error, without the names that pydantic gives a union's members."""
    for depth, part in enumerate(item["loc"], 1):
        members = dict(enumerate(values)) if isinstance(values, list | tuple) else values
        if isinstance(members, Mapping) and part in members:
            values = members[part]
        elif depth < len(item["loc"]) or item["type"] not in ("missing", "extra_forbidden"):
            continue
        yield str(part)


def _fields_at(model: type[BaseModel], location: Sequence[int | str]) -> list[str]:
    owners = [model]
    for part in location:
        # Where a union is told apart by a tag, the tag is a part of the location.
        tagged = [each for each in owners if each.__name__ == part]
        fields = [each.model_fields[part] for each in owners if part in each.model_fields]
        owners = tagged or [m for field in fields for m in _models_in(field.annotation)] or owners
    return [field.alias or name for owner in owners for name, field in owner.model_fields.items()]


def _models_in(annotation: object) -> list[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [model for each in get_args(annotation) for model in _models_in(each)]
