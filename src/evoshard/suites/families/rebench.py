"""SWE-rebench and SWE-rebench V2. In both, a row's `install_config` has its commands."""

import functools
import re
import shlex
from collections import Counter
from collections.abc import Mapping
from typing import Any

from evoshard.errors import Fault, Refused, listing
from evoshard.sandboxes.base import Completed, Sandbox
from evoshard.suites.base import Verdict
from evoshard.suites.columns import decoded
from evoshard.suites.families.base import (
    Family,
    FamilyInstance,
    Fields,
    between_markers,
    failures_in,
    fed,
    has,
    image_in,
    marked,
    published_image,
    statement_with,
    verdict_of,
)
from evoshard.suites.families.classic import SWEBENCH_4
from evoshard.suites.families.harnesses import Clone, Harness, Release
from evoshard.suites.official_harness import harness
from evoshard.suites.swebench import END, START, TEST_LISTS, SweBenchInstance

_PYTEST = "parse_log_pytest"
_PARSERS = (_PYTEST, "parse_log_pytest_options", "parse_log_pytest_v2")
_UTF_8 = "LANG=C.UTF-8 LC_ALL=C.UTF-8"
_V2_APPLY = "git apply -v --3way --recount --ignore-space-change --whitespace=nowarn"
# Some runners put a test's duration in its name: "[3 ms]" or "(1.5s)" at the end, or "in 2 sec".
_NUMBER = r"\d+(?:\.\d+)?"
_DURATIONS = (
    rf"\s*\[\s*{_NUMBER}\s*m?s\s*\]\s*$",
    rf"\s+in\s+{_NUMBER}\s+m?sec\b",
    rf"\s*\(\s*{_NUMBER}\s*m?s\s*\)\s*$",
)


def _config(fields: Fields) -> Fields:
    """Parquet gives each row the keys of all rows, with null for those that it does not have."""
    config = decoded(fields.get("install_config"))
    return {k: v for k, v in config.items() if v is not None} if isinstance(config, dict) else {}


def _lines(config: Fields, key: str, place: str) -> list[str]:
    value: Any = config.get(key, [])
    lines = [value] if isinstance(value, str) else value
    if not isinstance(lines, list) or not all(isinstance(line, str) for line in lines):
        raise Refused(f"{place}: {key} in install_config is not text. Give it as a string.")
    return [line for line in lines if line.strip()]


def _details(instance: FamilyInstance, fields: Fields, *other_keys: str) -> Fields:
    config, keys = _config(fields), ("test_cmd", "log_parser")
    data = {key: _lines(config, key, instance.place) for key in (*keys, *other_keys)}
    return {
        "data": data,
        "missing": (*instance.missing, *(f"install_config.{key}" for key in keys if not data[key])),
        # The hidden tests call what it names. `requirements` here is a list of packages.
        "statement": statement_with(fields, instance.place, interface="Interface"),
    }


class Rebench(Family):
    title = "SWE-rebench"
    grader = "the rules of SWE-rebench 39316f7"
    needs = ("repo", "base_commit", "test_patch")

    @staticmethod
    def claims(fields: Fields) -> bool:
        is_marked = has(fields, "install_config") or "swerebench" in image_in(fields)
        return is_marked and not RebenchV2.claims(fields)

    @classmethod
    def details(cls, instance: FamilyInstance, fields: Fields) -> Fields:
        # The column is there and empty in the many rows whose image was never published.
        usual = None if "docker_image" in fields else published_image("swerebench", instance.id)
        own = _details(instance, fields, "install", "eval_commands")
        tests = " ".join([*own["data"]["test_cmd"], *instance.test_paths])
        return own | {"image": instance.image or usual, "test_command": tests}

    @functools.cached_property
    def harness(self) -> Harness:
        """It has the same parsers as the fork. One of them has changed in swebench 5."""
        return Release(SWEBENCH_4)

    def check(self, instance: SweBenchInstance) -> None:
        if instance.data["log_parser"][0] not in _PARSERS:
            raise Fault(f"their log_parser is not one of {listing(_PARSERS)}. Correct it.")
        self.harness.require()

    def commands(self, instance: SweBenchInstance) -> list[str]:
        data, skipped = instance.data, tuple(harness("constants").NON_TEST_EXTS)
        kept = (each.path for each in instance.test_changes if not each.is_deleted)
        targets = [path for path in kept if not path.endswith(skipped)]
        if instance.repo == "django/django":
            targets = [re.sub(r"^tests/|\.py$", "", path).replace("/", ".") for path in targets]
        enter = ["source /opt/miniconda3/bin/activate", "conda activate testbed"]
        return [
            "set -uxo pipefail",
            *(*enter, *data["eval_commands"], "cd /testbed", *enter),
            *(f"{_UTF_8} {line}" for line in data["install"]),
            " ".join(["git checkout", instance.row["base_commit"], *instance.replaced_tests]),
            fed("git apply -v -", instance.row["test_patch"]),
            *marked(" ".join([_UTF_8, *data["test_cmd"], *targets])),
        ]

    def official(self, instance: SweBenchInstance, tests: Completed) -> Verdict:
        if (output := between_markers(tests)) is None:
            return verdict_of(tests, None)
        statuses = self.harness.call("swebench_statuses", instance.data["log_parser"][0], output)
        return verdict_of(tests, failures_in(instance, statuses))


class RebenchV2(Family):
    title = "SWE-rebench V2"
    needs = ("repo", "test_patch")
    apply_command = _V2_APPLY

    @staticmethod
    def claims(fields: Fields) -> bool:
        config = _config(fields)
        has_lists = any(isinstance(config.get(key), list) for key in ("install", "test_cmd"))
        return has_lists or "base_image_name" in config or "swerebenchv2/" in image_in(fields)

    @classmethod
    def details(cls, instance: FamilyInstance, fields: Fields) -> Fields:
        own = _details(instance, fields)
        return own | {
            "workdir": f"/{instance.repo.partition('/')[2]}",
            "test_command": "\n".join(own["data"]["test_cmd"]),
            "reset_tests": (),
        }

    @functools.cached_property
    def harness(self) -> Harness:
        return Clone("https://github.com/SWE-rebench/SWE-rebench-V2", "lib/agent/*.py")

    @functools.cached_property
    def grader(self) -> str:
        is_used = any(each.data["log_parser"] != [_PYTEST] for each in self.instances.values())
        rules = "the rules of SWE-rebench V2 c71902a"
        return f"{rules} with {self.harness.version}" if is_used else rules

    def check(self, instance: SweBenchInstance) -> None:
        if instance.data["log_parser"] != [_PYTEST]:
            self._statuses(instance, "")

    def prepare(self, instance: SweBenchInstance, sandbox: Sandbox) -> None:
        sandbox.chore(f"reset the repository of a {self.title} image", "git reset -q --hard HEAD")

    def commands(self, instance: SweBenchInstance) -> list[str]:
        """The parsers are given all of standard output, and then all of standard error."""
        # With --recount, an empty line after the patch would be one more line of context.
        add_tests = fed(_V2_APPLY, instance.row["test_patch"].removesuffix("\n"))
        script = "\n".join(["set -e", add_tests, *instance.data["test_cmd"]])
        return [
            "script=$EVOSHARD_SCRATCH/tests.sh errors=$EVOSHARD_SCRATCH/errors",
            f'printf %s {shlex.quote(script)} >"$script"',
            "export _JAVA_OPTIONS=-Djava.net.preferIPv6Addresses=false",
            f"printf '{START}\\n'",
            'bash "$script" 2>"$errors"; status=$?; cat "$errors"; (exit $status)',
            f"printf '\\n{END}\\n'",
        ]

    def _statuses(self, instance: SweBenchInstance, output: str) -> Mapping[str, str]:
        [parser, *_] = instance.data["log_parser"]
        if parser != _PYTEST:
            return dict(self.harness.call("rebench_v2_statuses", parser, output))
        # It is swebench's parser, but for knowing no XFAIL. So these rows need no clone.
        output = re.sub(r"(?m)^XFAIL.*", "", output)
        return dict(harness("log_parsers.python").parse_log_pytest(output, None))

    def official(self, instance: SweBenchInstance, tests: Completed) -> Verdict:
        """The tests that pass have to be the listed ones, no fewer and no more."""
        if (output := between_markers(tests)) is None:
            return verdict_of(tests, None)
        statuses = {_untimed(k): v for k, v in self._statuses(instance, output).items()}
        passed = Counter(name for name, status in statuses.items() if status == "PASSED")
        lists = [instance.row[name] for name in TEST_LISTS]
        failures = [[test for test in each if _untimed(test) not in passed] for each in lists]
        listed = Counter(_untimed(test) for each in lists for test in each)
        if any(failures) or passed == listed:
            return verdict_of(tests, failures)
        odd = listing([*(passed - listed), *(listed - passed)], 3)
        detail = (
            "Every listed test passes, but the harness wants each to be listed once and no other "
            f"test to pass: {odd}."
        )
        return Verdict.of(tests, broken_tests=0, detail=detail)


def _untimed(name: str) -> str:
    for duration in _DURATIONS:
        name = re.sub(duration, "", name, flags=re.I)
    return name.strip()
