"""One repeat's trials, in the files of the official harness or of a leaderboard submission."""

import gzip
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evoshard.agents.predictions import prediction_row
from evoshard.exchange import atif, extras, official, patches
from evoshard.exchange.extras import Extra, Extras
from evoshard.runs.manifest import Manifest
from evoshard.suites.base import Suite
from evoshard.suites.swebench import TEST_LISTS, SweBenchInstance
from evoshard.trial.records import Record

RUN_ID = "evoshard"


class Writer:
    """Writes each trial as it comes, and keeps neither patches nor logs in memory."""

    def __init__(self, root: Path, model: str, suite: Suite | None, *, leaderboard: bool) -> None:
        self._root, self._model, self._suite, self._leaderboard = root, model, suite, leaderboard
        self._folder_name = model.replace("/", "__")
        run = Path(official.RUNS, RUN_ID, self._folder_name)
        self.logs = root / "logs" if leaderboard else root / "logs" / run
        self.predictions = root / ("all_preds.jsonl" if leaderboard else "predictions.jsonl")
        self.report = root / f"{self._folder_name}.{RUN_ID}.json"
        self.atif = root / atif.FOLDER
        self._trials: list[Extra] = []
        root.mkdir(exist_ok=True)

    def add(self, record: Record, log: bytes | None, trajectory: bytes | None) -> None:
        self._trials.append(Extra.of(record))
        name = official.folder_name(record.instance_id)
        if trajectory:
            _write(self._root / extras.TRAJECTORIES / f"{name}.json", trajectory)
        if record.status == "empty_patch":
            self._predict(record.instance_id, b"")
            return
        # A null patch would read as an empty one, so an unknown patch gets no prediction.
        patch = patches.portable(record.patch or b"")
        if patch.strip():
            self._predict(record.instance_id, patch)
            _write(self.logs / name / official.PATCH, patch)
        if patch.strip() or log:
            for file, text in self._log_files(record, log).items():
                if self._leaderboard and file == official.TEST_OUTPUT:
                    packed = gzip.compress(text.encode(), mtime=0)
                    _write(self.logs / name / official.GZIPPED_TEST_OUTPUT, packed)
                else:
                    _write(self.logs / name / file, text.encode())

    def add_atif(self, record: Record, trajectory: dict[str, Any]) -> None:
        name = official.folder_name(record.instance_id)
        _write(self.atif / f"{name}.json", _json(trajectory).encode())

    def finish(self, manifest: Manifest) -> None:
        """A submission is public, so it gets no extras: they name machines and paths."""
        records = [each.record for each in self._trials]
        has_patches = any(each.patch_digest for each in self._trials)
        if not has_patches and any(each.status != "empty_patch" for each in records):
            # With the empty patches alone, it would pass for an agent that did nothing.
            self.predictions.unlink(missing_ok=True)
        if not self._leaderboard:
            _write(self.report, _json(_run_report(records, manifest, self._suite)).encode())
            Extras(manifest=manifest, trials=tuple(self._trials)).save(self._root / extras.NAME)

    def _predict(self, instance_id: str, patch: bytes) -> None:
        with self.predictions.open("a") as file:
            print(json.dumps(prediction_row(instance_id, self._model, patch)), file=file)

    def _log_files(self, record: Record, log: bytes | None) -> dict[str, str]:
        """As the harness does, this leaves no report of what it calls an error."""
        # The official grader fails on bytes that are not UTF-8.
        output = (log or b"").decode(errors="replace")
        files = {official.TEST_OUTPUT: output} if output else {}
        if record.status == "patch_failed":
            is_marked = f" - INFO - {official.APPLY_FAILED}" in output
            marker = "" if is_marked else f"{official.APPLY_FAILED}:\n"
            return {official.HARNESS_LOG: marker + output}
        if record.status == "timeout":
            limit = f"Test timed out after {record.test_seconds or 0:g} seconds.\n"
            if official.END.decode() in output and official.TIMED_OUT not in output:
                # `swebench submit package` grades this file alone, and might call it resolved.
                files = {official.TEST_OUTPUT: f"{output}\n{official.TIMED_OUT}\n"}
            return files | {official.HARNESS_LOG: limit}
        if record.status == "error":
            cause = " ".join((record.detail or "").split())
            return {official.HARNESS_LOG: output or f"Error: {cause}\n"}
        report = self._instance_report(record, log or b"")
        return files | {official.REPORT: _json({record.instance_id: report})}

    def _instance_report(self, record: Record, log: bytes) -> dict[str, Any]:
        has_results = record.broken_tests is not None
        report: dict[str, Any] = {
            "patch_is_None": False,
            "patch_exists": True,
            # The grader's word for a log in which it found results.
            "patch_successfully_applied": record.resolved
            or has_results
            or official.START not in log,
            "resolved": record.resolved,
        }
        instance = self._suite.instances.get(record.instance_id) if self._suite else None
        if has_results and isinstance(instance, SweBenchInstance):
            failed = set(record.failed_tests or ())
            graded: dict[str, list[str]] = {n: instance.row[n] for n in TEST_LISTS}
            graded |= {"FAIL_TO_FAIL": [], "PASS_TO_FAIL": []}
            report["tests_status"] = {
                name: {
                    "success": [test for test in tests if test not in failed],
                    "failure": [test for test in tests if test in failed],
                }
                for name, tests in graded.items()
            }
        return report


def _run_report(
    records: Sequence[Record], manifest: Manifest, suite: Suite | None
) -> dict[str, object]:
    lists: dict[str, list[str]] = {
        name: [each.instance_id for each in records if official.outcome(each.status) == name]
        for name in official.OUTCOMES
    }
    submitted = [each.instance_id for each in records]
    lists = {"submitted": submitted, "completed": lists["resolved"] + lists["unresolved"], **lists}
    return {
        "total_instances": manifest.source.size,
        **{f"{name}_instances": len(ids) for name, ids in lists.items()},
        **{f"{name}_ids": sorted(ids) for name, ids in lists.items()},
        "incomplete_ids": sorted(
            set(suite.instances if suite else manifest.plan.ids) - {*submitted}
        ),
        "schema_version": official.SCHEMA_VERSION,
    }


def _json(value: object) -> str:
    return json.dumps(value, indent=4) + "\n"


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
