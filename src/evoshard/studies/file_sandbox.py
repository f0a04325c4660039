"""The sandbox in which an editor works on a copy of an agent's files, and `validate` tries them."""

import dataclasses
from collections.abc import Iterable

from evoshard.agents.base import Agent, BarePrompt, Rollout
from evoshard.redaction import Secrets
from evoshard.sandboxes.base import Completed, Sandbox
from evoshard.store.layout import Store
from evoshard.studies.config import StudyConfig
from evoshard.suites.base import Instance, Suite, Verdict
from evoshard.trial.config import TrialSettings
from evoshard.trial.lifecycle import TrialRunner
from evoshard.trial.records import StoredRollout, Trial, spent
from evoshard.trial.runtime import Runtime

VALIDATE_SECONDS = 600.0
_TRIAL = Trial("edit", 0)


class _Folder(Suite[Instance]):
    """One task, whose repository is the agent's folder."""

    def __init__(self, instance: Instance, archive: bytes) -> None:
        super().__init__("the agent's files")
        self._instance, self._archive = instance, archive

    def load(self) -> Iterable[Instance]:
        return [self._instance]

    def prepare(self, instance: Instance, sandbox: Sandbox) -> None:
        # The image's repository goes, since its code or history may hold a holdout task's fix.
        if sandbox.runs_images:
            sandbox.chore("empty the work folder", "find . -mindepth 1 -delete")
        sandbox.upload(self._archive)

    def prepare_for_agent(self, instance: Instance, sandbox: Sandbox) -> None:
        self.prepare(instance, sandbox)
        self.commit(sandbox)

    def remarks(self, instance: Instance) -> list[str]:
        return []  # Its statement comes with each edit.

    def verify(self, instance: Instance, sandbox: Sandbox, timeout: float) -> Verdict:
        raise AssertionError("An edit is judged by the trials of its child.")


class FileSandbox:
    """Of the study's own kind, and always started from this machine."""

    def __init__(self, config: StudyConfig, kind: str | None, task: Instance | None) -> None:
        """It has the image of `task`, a training instance, unless the study names an `image`."""
        own = config.model_dump(include=set(TrialSettings.model_fields))
        changes = {"sandbox": kind, "scheduler": None, "disk_budget": None, "workers": 1}
        self._settings, self._out = TrialSettings(**own | changes), config.out
        self._cleans_up = bool(config.evaluator)
        """Whether to remove what a killed process left. Else the study's own trials do that."""
        self._instance = BarePrompt(id=_TRIAL.instance_id, statement="", workdir="/agent-files")
        has_own_image = config.image != TrialSettings.model_fields["image"].default
        if task and task.image and task.collect == "patch" and not has_own_image:
            self._instance = dataclasses.replace(
                self._instance, image=task.image, workdir=task.workdir, recipe=task.recipe
            )

    def check(self, editor: Agent | None) -> list[str]:
        """Raise Refused if such a sandbox cannot be had, or the editor cannot run in it."""
        runtime = self._runtime(b"")
        with runtime.working():
            if editor:
                runtime.check_installs(editor)
        return runtime.notices

    def run(
        self, editor: Agent, archive: bytes, statement: str, store: Store
    ) -> tuple[Rollout, float]:
        """The editor's rollout, and the dollars of all attempts. A stored one is not run again."""
        files = store.trial(*_TRIAL)
        if not files.rollout.find(StoredRollout):
            runtime = self._runtime(archive, statement)
            with runtime.working([runtime.owner(None)] if self._cleans_up else []):
                [config] = runtime.trial_configs(editor, store.path, [_TRIAL])
                runtime.policy.with_backoff(TrialRunner(config).roll_out)
        return files.rollout.load(StoredRollout), spent(files.spent)

    def validate(self, command: str, archive: bytes) -> str | None:
        """Why the command fails on these files, if it does. It has no network and no key."""
        runtime = self._runtime(archive)
        spec = dataclasses.replace(runtime.spec(self._instance, runtime.owner(None)), network=False)

        def attempt() -> Completed:
            if runtime.images:
                runtime.images.require(spec.image)
            with runtime.sandboxes.open(spec) as sandbox:
                runtime.suite.prepare(self._instance, sandbox)
                script = f"export EVOSHARD_FILES=$PWD\n{command}"
                return sandbox.run(script, timeout=VALIDATE_SECONDS, activate=True)

        with runtime.working():
            done = runtime.policy.persist(attempt, "validate", runtime.folder)
        if done.exit_code == 0:
            return None
        if done.timed_out:
            return f"validate was stopped after {VALIDATE_SECONDS:g} s."
        printed = Secrets().hidden(done.text).strip()[-600:]
        return f"validate exited with status {done.exit_code}{': ' if printed else '.'}{printed}"

    def _runtime(self, archive: bytes, statement: str = "") -> Runtime:
        instance = dataclasses.replace(self._instance, statement=statement)
        return Runtime(self._settings, _Folder(instance, archive), [instance], self._out)
