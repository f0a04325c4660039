"""SWE-bench-Live's Python tasks, by the rules of its harness's `python-only` branch."""

from evoshard.errors import Fault
from evoshard.sandboxes.base import Completed
from evoshard.suites.base import Verdict
from evoshard.suites.columns import list_in, text_in
from evoshard.suites.families.base import (
    Family,
    FamilyInstance,
    Fields,
    between_markers,
    failures_in,
    fed,
    has,
    marked,
    published_image,
    verdict_of,
)
from evoshard.suites.official_harness import harness
from evoshard.suites.swebench import SweBenchInstance


class Live(Family):
    title = "SWE-bench-Live"
    grader = "the rules of SWE-bench-Live ad79b85"
    needs = ("base_commit", "test_patch", "test_cmds", "log_parser")

    @staticmethod
    def claims(fields: Fields) -> bool:
        return has(fields, "test_cmds")

    @classmethod
    def details(cls, instance: FamilyInstance, fields: Fields) -> Fields:
        commands = list_in(fields, "test_cmds", instance.place)
        is_newer = any(fields.get(column) for column in ("rebuild_cmds", "print_cmds"))
        parser = text_in(fields, "log_parser", instance.place)
        return {
            "image": instance.image or published_image("starryzhang", instance.id),
            "test_command": "\n".join(commands),
            "data": {"commands": commands, "is_python": parser == "pytest" and not is_newer},
        }

    def check(self, instance: SweBenchInstance) -> None:
        if not instance.data["commands"]:
            raise Fault("test_cmds is empty, so no test would run. Fill it.")
        if not instance.data["is_python"]:
            raise Fault(
                "they have rebuild_cmds, print_cmds or a log_parser other than pytest, as in "
                "SWE-bench-Live's MultiLang and Windows sets, which evoshard does not run. "
                "Use its Python set (--tasks swe-bench-live)."
            )

    def commands(self, instance: SweBenchInstance) -> list[str]:
        edited = " ".join(instance.replaced_tests)
        reset = [f"git checkout {instance.row['base_commit']} {edited}"] if edited else []
        return [
            "set -uxo pipefail",
            *reset,
            fed("git apply --verbose --reject -", instance.row["test_patch"]),
            *marked(*instance.data["commands"]),
        ]

    def official(self, instance: SweBenchInstance, tests: Completed) -> Verdict:
        if (output := between_markers(tests)) is None:
            return verdict_of(tests, None)
        statuses = harness("log_parsers.python").parse_log_pytest(output, None)
        return verdict_of(tests, failures_in(instance, statuses))
