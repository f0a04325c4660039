"""A MkDocs hook that replaces each `::: name arguments` line with tables made from the code."""

import html
import inspect
import json
import logging
import pkgutil
import re
from typing import Literal, get_args, get_origin

import typer
from mkdocs.structure.files import File
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

import evoshard
from evoshard.api.schemas import AGENT_TYPES, SCHEMAS, descriptions
from evoshard.cli.app import app
from evoshard.files.settings import _models_in as models_in
from evoshard.trial.table import schema as record_schema

# A warning fails the strict build.
log = logging.getLogger("mkdocs.generate")

NOT_FOR_USERS = {"format_version", "limits_given", "frozen_install", "type"}
HIDDEN_IN = {"StudyConfig": {"repeats"}}


def on_files(files, config):
    for kind in SCHEMAS:
        content = json.dumps(evoshard.schema(kind), indent=2)
        files.append(File.generated(config, f"schemas/{kind}.schema.json", content=content))
    return files


def on_page_markdown(markdown, **_):
    return re.sub(
        r"^::: (\w+)(.*)", lambda line: PARTS[line[1]](*line[2].split()), markdown, flags=re.M
    )


def table(headings, rows):
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + "\n"


def plain(text):
    """Text from the code as a table's cell, with its `code` left alone."""
    pieces = re.split(r"(`[^`]*`)", " ".join(text.split()))
    pieces[::2] = [
        re.sub(r"[*|\[]", r"\\\g<0>", html.escape(each, quote=False)) for each in pieces[::2]
    ]
    return "".join(pieces)


def choices(annotation):
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for each in get_args(annotation) for choice in choices(each)]


def fields(model, without=None):
    """Each key, with its field and its meaning."""
    hidden = NOT_FOR_USERS | HIDDEN_IN.get(model.__name__, set())
    hidden |= set(without.model_fields if without else ())
    described = zip(descriptions(model).items(), model.model_fields.values(), strict=True)
    for (key, text), field in described:
        if key in hidden:
            continue
        if not text:
            log.warning("%s.%s has no docstring.", model.__name__, key)
        options = ", ".join(f"`{each}`" for each in choices(field.annotation))
        yield key, field, plain(text) + (f" One of {options}." if options else "")


def default(field):
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if isinstance(value, BaseModel) or value in (None, "", (), [], {}):
        return ""
    return "`" + json.dumps(to_jsonable_python(value)).replace('"', "") + "`"


def setting_rows(model, without=None, prefix=""):
    own = inspect.get_annotations(model)
    for key, field, meaning in sorted(fields(model, without), key=lambda row: row[0] not in own):
        value = default(field)
        cells = (value, meaning) if len(value) < 20 else ("", f"{meaning} By default {value}.")
        yield f"`{prefix}{key}`", *cells
        if len(parts := models_in(field.annotation)) == 1:
            yield from setting_rows(parts[0], prefix=f"{prefix}{key}.")


def settings(name, _except=None, other=None):
    rows = setting_rows(pkgutil.resolve_name(name), other and pkgutil.resolve_name(other))
    return table(["Key", "Default", "Meaning"], rows)


def agents():
    return "\n".join(
        f"### {name}\n\n" + table(["Key", "Default", "Meaning"], setting_rows(model))
        for name, model in AGENT_TYPES.items()
        if name != "repair"
    )


def keys(name):
    rows = []
    for key, field, meaning in fields(pkgutil.resolve_name(name)):
        parts = [part for each in models_in(field.annotation) for part in each.model_fields]
        listed = ", ".join(f"`{part}`" for part in parts if part not in NOT_FOR_USERS)
        rows.append((f"`{key}`", meaning + (f" Keys: {listed}." if 0 < len(parts) < 9 else "")))
    return table(["Key", "Meaning"], rows)


def columns():
    rows = [
        (f"`{key}`", re.match(r"(large_)?(\w+)", str(record_schema().field(key).type))[2], meaning)
        for key, _, meaning in fields(evoshard.Record)
    ]
    return table(["Column", "Type", "Meaning"], rows)


def commands():
    group = typer.main.get_command(app)
    parts = []
    for name in [name for names in group.sections().values() for name in names]:
        command = group.commands[name]
        context = typer.Context(command, info_name=name)
        usage = " ".join(command.collect_usage_pieces(context))
        parts.append(f"## {name}\n\n{plain(command.help)}\n\n    evoshard {name} {usage}\n")
        for title, rows in command.sections(context).items():
            rows = [(flag, text) for flag, text in rows if flag != "--help"]
            for flag in [flag for flag, text in rows if not text]:
                log.warning("%s of %s has no help.", flag, name)
            if rows:
                parts.append(table([title, "Meaning"], [(f"`{f}`", plain(t)) for f, t in rows]))
    return "\n".join(parts)


def public(test):
    for name in evoshard.__all__:
        if test(found := getattr(evoshard, name)):
            if not found.__doc__:
                log.warning("evoshard.%s has no docstring.", name)
            yield name, found, plain((found.__doc__ or "").partition("\n\n")[0])


def functions():
    rows = []
    for name, function, meaning in public(inspect.isfunction):
        signature = inspect.signature(function)
        bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
        returned = inspect.formatannotation(signature.return_annotation).strip("'")
        returned = re.sub(r"\w+\.", "", returned)
        rows.append((f"`{name}{inspect.Signature(bare)}`", f"`{returned}`", meaning))
    return table(["Function", "Returns", "Meaning"], rows)


def classes():
    return table(["Class", "Meaning"], [(f"`{n}`", text) for n, _, text in public(inspect.isclass)])


def schemas():
    return "To download: " + ", ".join(f"[{k}](../schemas/{k}.schema.json)" for k in SCHEMAS) + "."


PARTS = {
    part.__name__: part
    for part in (agents, classes, columns, commands, functions, keys, schemas, settings)
}
