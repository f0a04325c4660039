"""YAML files of settings, and validation errors in the user's words."""

import json
import re
from collections import Counter
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError

from evoshard.errors import Refused, suggestion
from evoshard.files import atomic
from evoshard.files.stored import FORMAT_VERSION, check_version
from evoshard.files.text import read_text

MAX_YAML_BYTES = 16 << 20
_DEEPEST = 20
_EXPONENT = re.compile(r"[-+]?\d+(\.\d*)?[eE][-+]?\d+$")

Model = TypeVar("Model", bound=BaseModel)


class _Loader(yaml.SafeLoader):
    """Leaves scalars as text for the models to convert, so that `version: 3.10` is not 3.1."""

    def construct_scalar(self, node: yaml.ScalarNode | yaml.MappingNode) -> Any:
        if "\0" in node.value:
            raise yaml.MarkedYAMLError(None, None, "it holds a NUL character", node.start_mark)
        return super().construct_scalar(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key.value, str):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        None, None, f"{key.value} is set twice", key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


class _Bare(str):
    """A number or a truth value, as it was written."""


# PyYAML takes 1e-05 for text.
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", _EXPONENT, list("-+0123456789"))
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)
for _kind in ("bool", "int", "float"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_kind}", lambda _, node: _Bare(node.value))


def typed(value: object, depth: int = 0) -> Any:
    """Convert what `read_yaml` left as text, where no model says what type it has."""
    if depth > _DEEPEST:
        raise ValueError(f"it is nested more than {_DEEPEST} deep. Flatten it.")
    if isinstance(value, dict):
        return {str(key): typed(each, depth + 1) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [typed(each, depth + 1) for each in value]
    if isinstance(value, _Bare):
        return float(value) if _EXPONENT.match(value) else yaml.safe_load(str(value))
    if not isinstance(value, str | int | float | None):
        raise ValueError("it holds something other than text, numbers, lists and mappings.")
    return value


def write_yaml(path: Path, values: Mapping[str, Any]) -> None:
    """Write settings under a format version, which `unstamped` takes off again."""
    stamped = {"format_version": FORMAT_VERSION, **values}
    atomic.write(path, yaml.safe_dump(stamped, sort_keys=False, allow_unicode=True).encode())


def unstamped(values: Mapping[str, Any], place: str) -> dict[str, Any]:
    rest = dict(values)
    if str(rest.get("format_version")).isdecimal():
        check_version(int(rest.pop("format_version")), Path(place))
    return rest


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a YAML or JSON mapping. Numbers are left as text, and in YAML truth values too."""
    text = read_text(path, MAX_YAML_BYTES)
    try:
        if path.suffix.lower() == ".json":
            # YAML is not quite a superset: it refuses tabs, and misreads escaped emoji.
            content = json.loads(text, parse_int=_Bare, parse_float=_Bare, object_pairs_hook=_once)
        else:
            content = yaml.load(text, _Loader)
    except ValueError as error:
        raise Refused(f"{path} is not valid JSON ({error}). Mend it.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise Refused(f"{path}{line}: not valid YAML ({error.problem}). Mend that line.") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise Refused(f"{path} is not valid YAML ({error}). Save it as plain text.") from None
    if not isinstance(content, dict):
        raise Refused(f"{path} holds no settings. Write them as `name: value`, one a line.")
    return {str(key): value for key, value in content.items()}


def _once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"{key} is set twice")
    return dict(pairs)


def plain_keys(values: Mapping[Any, Any], place: str) -> dict[str, Any]:
    """Spell keys as the models do, so that `Only-Shard` is `only_shard`."""
    plain: dict[str, Any] = {}
    for key, value in values.items():
        name = str(key).strip().lower().replace("-", "_")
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
        problems = []
        models = _models_in(model)
        for item in error.errors():
            # Where a union is told apart by a tag, the tag is a part of the location.
            name = ".".join(str(part) for part in item["loc"] if part not in models)
            if item["type"] == "extra_forbidden":
                tags = [models[part] for part in item["loc"][:-1] if part in models]
                owners = [model] if len(item["loc"]) == 1 else tags[-1:] or models.values()
                known = [field for owner in owners for field in owner.model_fields]
                hint = suggestion(str(item["loc"][-1]), known)
                problem = f"{name} is not a setting{hint}. Correct or remove it."
            elif item["type"] == "missing":
                problem = f"{name} is missing. Add it."
            elif item["type"] == "value_error":
                problem = f"{name}{': ' if name else ''}{item['ctx']['error']}"
            else:
                given = item["input"]
                shown = f"{given!r:.80}" if isinstance(given, str | int | float | None) else "wrong"
                problem = f"{name} is {shown}. {item['msg']}."
            problems.append(f"{place}: {problem}" if place else problem)
        raise Refused(*problems) from None


def _models_in(annotation: object) -> dict[object, type[BaseModel]]:
    """The models that a type is made of, by name."""
    if not (isinstance(annotation, type) and issubclass(annotation, BaseModel)):
        return {k: v for each in get_args(annotation) for k, v in _models_in(each).items()}
    found: dict[object, type[BaseModel]] = {annotation.__name__: annotation}
    for field in annotation.model_fields.values():
        found |= _models_in(field.annotation)
    return found
