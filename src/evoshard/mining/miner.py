"""Walks a history from its newest commit, and validates the candidates that are not decided yet."""

import re
import shlex
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from evoshard import plugins
from evoshard.errors import Fault, Refused, WorkRemains, counted, listing
from evoshard.faults import RetryPolicy
from evoshard.files import atomic
from evoshard.files.stored import digest
from evoshard.files.text import MAX_PATCH_BYTES, MAX_SETTINGS_BYTES, last_lines, read_text, size
from evoshard.mining import history, statements
from evoshard.mining.folder import MinedFolder, MiningManifest
from evoshard.mining.history import Change
from evoshard.mining.models import REASONS, CandidateCommit, MiningConfig, MiningResult
from evoshard.mining.validation import Dropped, Validator
from evoshard.progress import listener
from evoshard.sandboxes.provider import Provider
from evoshard.suites.commits import matcher
from evoshard.suites.custom import CustomInstance, CustomSuite, is_missing
from evoshard.suites.task_file import TaskEntry
from evoshard.trial.config import TrialSettings
from evoshard.trial.runtime import Pool

_CHANGED_TESTS = re.compile(r"(?<!\$)\{tests\}")
# Among the test files, those that a runner takes as arguments, unlike helpers and data.
_is_runnable = matcher(
    (
        *("test*.*", "*[-_.]test.*", "*[-_.]tests.*", "*[-_.]spec.*", "*Test.*", "*Tests.*", "*.t"),
        *("*.[cm][jt]s", "*.[jt]s", "*.[jt]sx", "!*.json", "!*.txt", "!*.xml", "!*.y*ml"),
        *("!*.snap", "!**/fixtures/**", "!**/testdata/**", "!**/data/**"),
    )
)


class Miner:
    def __init__(
        self, config: MiningConfig, on_candidate: Callable[[CandidateCommit], object]
    ) -> None:
        """Raises Refused for bad input, before anything is written."""
        self._started, self._config, self._tell = time.monotonic(), config, on_candidate
        self._source, self._head = history.open_repository(config.repo)
        file = config.dockerfile
        self._dockerfile = read_text(file, MAX_SETTINGS_BYTES) if file else None
        self._model = statements.load_model(config.model) if config.model else None
        self._kind = "docker" if file or config.base_image else "local"
        defaults = TrialSettings()
        policy = RetryPolicy(defaults.retries, defaults.retry_delay)
        self._sandboxes: Provider = plugins.load_class("sandboxes", self._kind).provider(policy)
        self._sandboxes.check()
        self._folder, self._suite = MinedFolder(config.out), CustomSuite(str(config.out), [])
        self._validator = Validator(self._suite, self._sandboxes, config.out, config.timeout)
        self._met: dict[str, CandidateCommit] = {}
        """The candidates that this run has come to, by commit, newest first."""
        self._running: set[str] = set()
        self._faults: dict[str, str] = {}
        self._changed = threading.Condition()

    def mine(self) -> MiningResult:
        config, folder = self._config, self._folder
        main_line = history.changes(self._source, [self._head], config.patterns)
        self._queue = deque(each for each in main_line if each.is_candidate)
        if not self._queue:
            raise Refused(
                f"Of the {counted(len(main_line) + 1, 'commit')} of {config.repo}, none after the "
                "first changes both code and tests. Say which files are tests with --test-files."
            )
        with folder.opened(self._manifest(main_line[-1].parent)):
            self._known = folder.candidates()
            self._source.copy_to(folder.history, [self._head])
            if self._dockerfile is not None:
                atomic.write(folder.dockerfile, self._dockerfile.encode())
            if self._kind == "local":
                listener().notice("With no --image, tests run on this machine, with no isolation.")
            self._sandboxes.remove_leaked(self._validator.owner)
            try:
                Pool(config.workers, self._sandboxes.policy.stop).each(self._work, self._pending())
            finally:
                self._sandboxes.close()
                result = self._finish(len(main_line) + 1)
        if self._faults:
            raise WorkRemains(
                f"{counted(len(self._faults), 'candidate')} could not be validated "
                f"({listing(self._faults, 3)}): {next(iter(self._faults.values()))}\n"
                "The rest is kept. Run the same command again."
            )
        if not result.tasks:
            why = "; ".join(f"{count}: {REASONS[reason]}" for reason, count in result.reasons)
            where = f" See {folder.report}." if folder.report.exists() else ""
            raise Refused(
                f"No candidate of {config.repo} makes a task ({why}).{where} Check that "
                "--test-command runs the tests of the work folder, and fails if one does."
            )
        return result

    def _manifest(self, first_commit: str) -> MiningManifest:
        config, path = self._config, self._config.repo.resolve()
        name = path.name.removesuffix(".git") or path.parent.name
        settings = {
            "The repository's first commit": first_commit,
            "--test-command": config.test_command,
            "--setup": config.setup,
            "--image": config.base_image,
            "--dockerfile": self._dockerfile,
            "--test-files": list(config.test_files),
        }
        name = re.sub(r"[^\w.-]+", "-", name, flags=re.A).strip(".-")[:80] or "repo"
        return MiningManifest(name=name, settings=settings)

    @property
    def _shared(self) -> dict[str, Any]:
        """The settings at the top of tasks.yaml."""
        config = self._config
        shared = {
            "repo": self._folder.history.name,
            "image": config.base_image,
            "dockerfile": config.dockerfile and self._folder.dockerfile.name,
            "setup": config.setup,
            "test_command": config.test_command,
            "test_files": list(config.patterns),
        }
        return {key: value for key, value in shared.items() if value}

    def _pending(self) -> Iterator[Change]:
        """The candidates that need work. No more are started than could still be kept."""
        limit, stop = self._config.limit, self._sandboxes.policy.stop
        kept_last = sorted(self._known.values(), key=lambda each: not each.dropped)
        changes = {each.change: each.id for each in kept_last}
        kept = {each.commit for each in kept_last if not each.dropped}
        proven, is_probed = next((c for c in self._queue if c.commit in kept), None), False

        def hopes() -> int:
            return sum(not each.dropped for each in self._met.values())

        while self._queue:
            with self._changed:
                while limit and hopes() >= limit and self._running:
                    self._changed.wait(0.1)
                    stop.check()
                if limit and hopes() >= limit:
                    return
            change = self._queue.popleft()
            known = self._known.get(change.commit)
            if not known or (known.dropped and self._config.retry_dropped):
                known = None
                self._known.pop(change.commit, None)
            candidate = self._met[change.commit] = known or self._screened(change, changes)
            if candidate.dropped == "too_large" and len(change.parents) > 1:
                span = change.parents[1], f"^{change.parent}"
                branch = history.changes(self._source, span, self._config.patterns)
                self._queue.extendleft(each for each in reversed(branch) if each.is_candidate)
            if not candidate.dropped and candidate.statement is None:
                if not (known or is_probed):
                    self._probe(change, proven)
                    is_probed = True
                self._running.add(change.commit)
                yield change

    def _screened(self, change: Change, changes: dict[str, str]) -> CandidateCommit:
        """Drop what needs no test to be dropped. That is decided anew on each run."""
        name, message = self._name(change), statements.from_messages(change)
        candidate = CandidateCommit(
            id=name,
            commit=change.commit,
            parent=change.parent,
            date=change.date,
            subject=(message or change.message).partition("\n")[0][:200],
        )
        most = self._config.max_lines
        if len(change.others) > most:
            return _dropped(candidate, Dropped("too_large", counted(len(change.others), "file")))
        if len(change.gold_patch) > MAX_PATCH_BYTES:
            return _dropped(candidate, Dropped("too_large", size(len(change.gold_patch))))
        code = [(each.path, each.removed, each.added) for each in change.code]
        if (lines := sum(len(removed) + len(added) for _, removed, added in code)) > most:
            return _dropped(candidate, Dropped("too_large", counted(lines, "line")))
        if not (message or self._model):
            return _dropped(candidate, Dropped("no_message", "A --model could write one."))
        key = digest(code if lines else change.gold_patch)
        if changes.setdefault(key, name) != name:
            return _dropped(candidate, Dropped("duplicate", changes[key]))
        return candidate.model_copy(update={"change": key})

    def _probe(self, first: Change, proven: Change | None) -> None:
        """Refuse a test command that works nowhere, before it drops every candidate.

        It is tried where it is `proven` to work, or else at a few commits across the history.
        """
        rest = [first, *(c for c in self._queue if len(c.others) <= self._config.max_lines)]
        sample = [proven] if proven else [*rest[:2], rest[len(rest) // 2], rest[-1]]
        failures = []
        for change in {each.commit: each for each in sample}.values():
            try:
                run = self._validator.run(self._instance(change), change.gold_patch)
            except Dropped as drop:
                flag = "--timeout" if drop.reason == "timeout" else "--setup and the image"
                failures.append(f"{REASONS[drop.reason]}: {drop.detail}\nCheck {flag}.")
                continue
            except Fault as fault:
                raise Refused(f"No test could be run. {fault}") from None
            if run.works:
                return
            remedy = "Correct --test-command, or install what it needs with --setup or --image."
            cause = "a program is missing" if is_missing(run.done) else "no test passes"
            said = last_lines(run.done.text, lines=12, characters=1500)
            failures.append(f"{cause} (exit status {run.done.exit_code}):\n{said}\n{remedy}")
        where = "where they once passed" if proven else f"at {counted(len(failures), 'commit')}"
        raise Refused(
            f"The tests were tried {where}, with the fix in place, and did not pass. "
            f"At {sample[0].commit[:10]}, {failures[0]}"
        )

    def _name(self, change: Change) -> str:
        return f"{self._folder.manifest.name}-{change.commit[:10]}"

    def _instance(self, change: Change) -> CustomInstance:
        files = [each for each in change.tests if _is_runnable(each) and each.isprintable()]
        paths = shlex.join(f"./{each}" if each.startswith("-") else each for each in files)
        own = {
            "id": self._name(change),
            "statement": "Not written yet.",
            "repo": self._folder.history.resolve(),
            "dockerfile": self._config.dockerfile,
            "commit": change.parent,
            "tests_commit": change.commit,
            "test_command": _CHANGED_TESTS.sub(lambda _: paths, self._config.test_command),
        }
        entry = TaskEntry.model_validate(self._shared | own)
        return self._suite.instances_of([(entry.id, entry)])[0]

    def _work(self, change: Change) -> None:
        candidate = self._met[change.commit]
        try:
            if change.commit not in self._known:
                candidate = self._validated(change, candidate)
            if not candidate.dropped:
                candidate = self._stated(change, candidate)
            self._met[change.commit] = candidate
            self._tell(candidate)
        except Fault as fault:
            self._faults[candidate.id] = str(fault)
        finally:
            with self._changed:
                self._running.discard(change.commit)
                self._changed.notify_all()

    def _validated(self, change: Change, candidate: CandidateCommit) -> CandidateCommit:
        instance = self._instance(change)
        try:
            required = self._validator.validate(instance, change.gold_patch)
        except Dropped as drop:
            self._folder.save(candidate := _dropped(candidate, drop), drop.log)
            return candidate
        detail = "Graded by the exit status."
        if required:
            fixed, kept = len(required.fail_to_pass), len(required.pass_to_pass)
            detail = f"{counted(fixed, 'test')} to fix, and {kept:,} to keep passing."
        found = {
            "detail": detail,
            "test_command": instance.test_command,
            "names_its_tests": bool(required),
            "environment": instance.version or None,
        }
        self._folder.save_answer(candidate.id, change.gold_patch, required)
        self._folder.save(candidate := candidate.model_copy(update=found))
        return candidate

    def _stated(self, change: Change, candidate: CandidateCommit) -> CandidateCommit:
        statement, cost = statements.from_messages(change), None
        if self._model:
            statement, cost = statements.rewritten(change, self._model, self._sandboxes.policy.stop)
        if statement:
            flags = statements.flags_of(statement, change)
            found = {"statement": statement, "flags": flags, "cost_usd": cost}
            candidate = candidate.model_copy(update=found)
        else:
            candidate = _dropped(candidate, Dropped("no_message"))
        self._folder.save(candidate)
        return candidate

    def _finish(self, commits: int) -> MiningResult:
        """List the new tasks, even if the run was stopped."""
        everything = self._known | self._met
        # Rebased commits may share a date, and then keep the order of the history.
        places = {commit: -place for place, commit in enumerate(self._met)}
        ordered = sorted(everything.values(), key=lambda c: (c.date, places.get(c.commit, 0), c.id))
        tasks = [each for each in ordered if not each.dropped and each.statement]
        result = MiningResult(
            out=self._config.out,
            commits=commits,
            tasks=tasks,
            dropped=[each for each in ordered if each.dropped],
            untried=sum(each.commit not in everything for each in self._queue),
            added=self._folder.add_tasks(self._shared, tasks),
            seconds=time.monotonic() - self._started,
        )
        self._folder.write_report(result)
        return result


def _dropped(candidate: CandidateCommit, drop: Dropped) -> CandidateCommit:
    return candidate.model_copy(update={"dropped": drop.reason, "detail": drop.detail})
