"""SWE-bench rows from before swebench 5, and SWE-Gym's, which have the same columns.

Such a row names a repository and a version. Its harness has the commands for these.
"""

import functools
from collections.abc import Sequence
from typing import ClassVar

from evoshard.errors import Fault
from evoshard.sandboxes.base import Completed
from evoshard.suites.base import Identity, Verdict
from evoshard.suites.families.base import (
    FUZZY_PATCH,
    SAVE_PATCH,
    Family,
    FamilyInstance,
    Fields,
    has,
    marked,
    published_image,
    verdict_of,
)
from evoshard.suites.families.harnesses import Clone, Harness, Release
from evoshard.suites.swebench import VERSION_5_COLUMNS, SweBenchInstance

SWEBENCH_4 = "swebench==4.1.0"
"""The last release that scores rows without an eval script."""

_GYM_REPOSITORIES = (
    *("bokeh/bokeh", "conan-io/conan", "dask/dask", "facebookresearch/hydra", "getmoto/moto"),
    *("iterative/dvc", "modin-project/modin", "pandas-dev/pandas", "project-monai/monai"),
    *("pydantic/pydantic", "python/mypy"),
)
# Other benchmarks add these to classic rows. Scoring without them would give another verdict.
_FOREIGN_COLUMNS = (
    *("log_parser", "parser", "test_command", "test_commands", "test_cmd", "test_script"),
    *("test_sh", "run_script", "image_ref", "image_url", "dockerfile", "workdir"),
)


class Classic(Family):
    title = "classic SWE-bench"
    needs = ("repo", "version", "base_commit", "test_patch")
    _images: ClassVar[tuple[str, str]] = ("swebench", "_1776_")
    _function: ClassVar[str] = "classic_commands"

    @staticmethod
    def claims(fields: Fields) -> bool:
        """They have no mark. They are what is left."""
        return False

    @classmethod
    def details(cls, instance: FamilyInstance, fields: Fields) -> Fields:
        namespace, separator = cls._images
        usual = None if instance.missing else published_image(namespace, instance.id, separator)
        foreign = [column for column in _FOREIGN_COLUMNS if has(fields, column)]
        return {"image": instance.image or usual, "row": instance.row | {"foreign": foreign}}

    @functools.cached_property
    def harness(self) -> Harness:
        return Release(SWEBENCH_4)

    @property
    def grader(self) -> str:
        return self.harness.version

    def _identity(self, instance: SweBenchInstance) -> Identity:
        """An image that follows from the id is left out, as it is in the folders of imports."""
        return super()._identity(instance)._replace(image=instance.row["image"])

    def lacking(self, missing: Sequence[str]) -> str:
        return _unknown(f"For {self.title} they have no {', '.join(missing)}")

    def check(self, instance: SweBenchInstance) -> None:
        if foreign := ", ".join(instance.row["foreign"]):
            raise Fault(_unknown(f"The harness of {self.title} would ignore their {foreign}"))
        super().check(instance)

    def commands(self, instance: SweBenchInstance) -> list[str]:
        if not (commands := self.harness.call(self._function, instance.row)):
            raise Fault(_unknown(f"{self.grader} has no commands for their repo and version"))
        return ["set -uxo pipefail", *commands]

    def official(self, instance: SweBenchInstance, tests: Completed) -> Verdict:
        return verdict_of(tests, self.harness.call("swebench_failures", instance.row, tests.text))


class Gym(Classic):
    title = "SWE-Gym"
    apply_command = f'{SAVE_PATCH}git apply --allow-empty --verbose "$patch" || {FUZZY_PATCH}'
    _images = ("xingyaoww", "_s_")
    _function = "gym_commands"

    @staticmethod
    def claims(fields: Fields) -> bool:
        return str(fields.get("repo")).lower() in _GYM_REPOSITORIES

    @functools.cached_property
    def harness(self) -> Harness:
        return Clone("https://github.com/SWE-Gym/SWE-Bench-Fork", "swebench/harness/*.py")

    def commands(self, instance: SweBenchInstance) -> list[str]:
        """Its script allows unset variables, and has no markers, which its grader passes over."""
        _, *set_up, tests, reset = super().commands(instance)
        return ["set -xo pipefail", *set_up, *marked(tests), reset]


def _unknown(reason: str) -> str:
    return (
        f"the rows are of no benchmark that evoshard knows. {reason}, and for swebench 5 they "
        f"need {', '.join(VERSION_5_COLUMNS)}. Add the columns, or give --tasks a Suite class."
    )
