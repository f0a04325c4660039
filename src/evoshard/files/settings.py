"""Files of settings, in YAML or JSON, and their validation."""

import contextlib
import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from evoshard.errors import Refused
from evoshard.files import yaml_text
from evoshard.files.json_text import Cursor
from evoshard.files.limits import MAX_DEPTH, MAX_SETTINGS_BYTES, TOO_DEEP
from evoshard.files.mistakes import mistakes
from evoshard.files.stored import FORMAT_VERSION, check_version
from evoshard.files.text import plain_name, read_text, unfenced
from evoshard.files.yaml_text import EXPONENT, Bare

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
        content = yaml_text.parsed(text, path)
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
        raise ValueError(f"{TOO_DEEP}. Flatten it.")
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
        found = mistakes(model, values, error)[:_MOST_MISTAKES]
        raise Refused(*(f"{place}: {each}" if place else each for each in found)) from None
