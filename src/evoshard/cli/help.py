"""`--help` in groups, with what a newcomer needs first."""

from collections.abc import Iterable
from typing import Any

from typer.core import TyperCommand, TyperGroup

_COMMANDS = {
    "Start": "init mine check run evolve",
    "Read results": "status show shell compare rank report",
    "Operate": "retry shard merge serve",
    "Work with other tools": "import export schema",
}
_FLAGS = {
    "Sandbox and limits": "sandbox image dockerfile timeout agent_timeout cpus memory network",
    "Scale": "workers shards only_shard prepare history scheduler disk_budget",
    "Cache and retries": "cache keep_bytecode rescore_timeouts retries retry_delay max_streak",
}
_FLAGS_BY_COMMAND = {
    "run": {
        "Main options": "tasks agent out sample max_cost",
        "Tasks and agent": "ids split repeats model",
        "Compare with a baseline": "baseline until_decided margin fail_if_worse",
    },
    "check": {"Main options": "tasks ids split repeats out"},
    "evolve": {
        "Main options": "tasks agent evolve_files budget out",
        "Edits": "editor reflection_model validate prune",
        "Workflows": "seed model",
        "Search": "split training_instances strategy population target_score random_seed evaluator",
        "Audit": "holdout_fraction holdout_instances holdout_newest full_audit objective margin",
    },
    "mine": {
        "Main options": "test_command out limit setup image",
        "Candidates": "test_files max_lines retry_dropped model",
    },
}


def _sorted_into(groups: dict[str, str], names: Iterable[str], rest: str) -> dict[str, list[str]]:
    """Each name in the first group that lists it, or else in `rest`. No group is left empty."""
    left = list(names)
    found = {}
    for title, members in groups.items():
        found[title] = [name for name in members.split() if name in left]
        left = [name for name in left if name not in found[title]]
    return {title: members for title, members in (found | {rest: left}).items() if members}


def _argument_name(argument: Any) -> str:
    return str(argument.metavar) if argument.nargs == 1 else f"{argument.metavar}..."


class Command(TyperCommand):
    def sections(self, ctx: Any) -> dict[str, list[tuple[str, str]]]:
        """The rows of its help by heading, which the manual prints too."""
        arguments, flags = [], {}
        for each in self.get_params(ctx):
            if not (row := each.get_help_record(ctx)):
                continue
            if each.param_type_name == "argument":  # typer would add its Python type.
                arguments.append((_argument_name(each), row[1]))
            else:
                flags[str(each.name)] = row
        if own := _FLAGS_BY_COMMAND.get(str(self.name)):
            groups = _sorted_into(own | _FLAGS, flags, "Other options")
        else:
            groups = {"Options": list(flags)}
        options = {title: [flags[name] for name in names] for title, names in groups.items()}
        return {"Arguments": arguments} | options if arguments else options

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """Required arguments are bare, as is usual. typer puts them in braces."""
        arguments = [each for each in self.params if each.param_type_name == "argument"]
        names = (_argument_name(a) if a.required else f"[{_argument_name(a)}]" for a in arguments)
        return ["[OPTIONS]", *names]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        for title, rows in self.sections(ctx).items():
            with formatter.section(title):
                formatter.write_dl(rows)


class Commands(TyperGroup):
    def sections(self) -> dict[str, list[str]]:
        return _sorted_into(_COMMANDS, self.commands, "Other commands")

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        for title, names in self.sections().items():
            with formatter.section(title):
                formatter.write_dl(
                    [(f"{name:7}", self.commands[name].get_short_help_str(200)) for name in names]
                )
