"""The life of one trial: open, install, run, collect, verify.

What is stored decides what is left to do, so each step can be taken again after a fault.
"""

import contextlib
import dataclasses
import functools
import os
import socket
import threading
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from evoshard import bugs
from evoshard.agents import mcp
from evoshard.agents.base import Rollout, take_turn
from evoshard.agents.job import AgentLogs, AgentResult, Deadline, Job
from evoshard.agents.workspace import BrokenWorkspace, GitWorkspace, Workspace
from evoshard.errors import EvoshardError, Fault, Refused, Stopped, WorkRemains
from evoshard.faults import Result, check_room, full_disk
from evoshard.files.diffs import mended
from evoshard.progress import logger
from evoshard.redaction import Secrets
from evoshard.sandboxes.base import SandboxSpec
from evoshard.store.layout import Store
from evoshard.suites.base import Instance, Verdict
from evoshard.trial.config import TrialConfig, TrialResult
from evoshard.trial.records import Record, Spent, StoredRollout, outcome_columns, spent
from evoshard.trial.resumable import Checkpoint, ResumableAttempt
from evoshard.trial.runtime import Runtime
from evoshard.workflows.trace import NodeRun, Trajectory

if TYPE_CHECKING:
    from evoshard.installs.built import Built


Execute = Callable[[TrialConfig], TrialResult]
"""`run_trial`, or something that has it called: as Prefect tasks, or on a Dask worker."""


class TrialRunner:
    """The two steps of one trial, `roll_out` and `score`. Each can be called again.

    The first is made of `open`, `run_agent` and `collect`, and the second of `verify_apart`.
    """

    def __init__(self, config: TrialConfig) -> None:
        self.config, self.runtime = config, Runtime.of(config.runtime)
        self.agent, self.suite = self.runtime.agent(config), self.runtime.suite
        self.instance = self.suite.instances[config.trial.instance_id]
        self.files = Store(config.folder).trial(*config.trial)
        self._started, self._faults = datetime.now(UTC), 0
        self._usd = self._stored_usd = 0.0
        """Spent on all attempts, and how much of that is written."""
        self._charging = threading.Lock()
        is_plain = self.instance.collect == "patch" and not self.instance.task_steps
        self._resumable = None if is_plain else ResumableAttempt(self)
        recipes = {image: recipe for image, recipe in self.instance.all_images.items() if recipe}
        self.runtime.sandboxes.recipes.update(recipes)

    def roll_out(self) -> None:
        """Have the agent make its attempt, and store it, unless that has been done."""
        if self.files.rollout.find(StoredRollout):
            if self._resumable and self._resumable.find():
                self._resumable.discard()
            return
        rollout = self._step("run", self._make_rollout)
        save = functools.partial(self._save, rollout)
        if rollout.agent_seconds is None:  # No agent worked for it, so it costs little to lose.
            self._step("store", save)
        else:
            self.runtime.policy.wait_for_room(save, self.config.folder)

    def score(self) -> Record:
        """Get the verdict on the stored rollout, and record the trial."""
        return self._step("score", self._score)

    def give_up(self, error: Exception) -> Record:
        """Record that a fault of ours outlasted the retries."""
        detail = str(error)
        if not isinstance(error, EvoshardError):
            log = Store(self.runtime.folder).error_log
            detail = bugs.logged(error, log, f"trial {self.config.trial}")
        verdict = Verdict(status="error", detail=detail)
        rollout = self.files.rollout.find(StoredRollout)
        return self._step("record", lambda: self._record(rollout, verdict))

    def is_barred(self) -> bool:
        """Whether the run is stopping. Unless it has halted, a stored rollout is still scored."""
        stop = self.runtime.stop
        return stop.halted or bool(stop.reason and not self.files.rollout.exists())

    def image(self) -> str | None:
        """The image that the rest of the trial needs on this machine, if any."""
        if not self.runtime.images:
            return None
        stored = self.files.rollout.find(StoredRollout)
        if stored and (stored.verdict or not (stored.patch or stored.files)):
            return None
        if stored and self.instance.separate_verifier:
            return self.runtime.image_of(self.instance.separate_verifier)
        given = self.agent.prediction(self.instance, self.config.trial.repeat)
        return None if given and not given.patch.strip() else self.runtime.image_of(self.instance)

    @contextlib.contextmanager
    def open(self, checkpoint: Checkpoint | None = None) -> Iterator[Workspace]:
        """A sandbox with the task as the work starts, and with no trace of the answer.

        Or the one that was kept with the agent's work in it.
        """
        instance, sandboxes = self.instance, self.runtime.sandboxes
        spec = self._spec(instance, self.agent.builds(sandboxes.kind))
        if spec.setup and checkpoint:
            setup = dataclasses.replace(spec.setup, kept=checkpoint.kept)
            spec = dataclasses.replace(spec, setup=setup)
        if not (instance.in_place or spec.setup):
            # Only the tests get the network, and more rights.
            spec = dataclasses.replace(spec, network=self.agent.needs_network, capabilities=())
        prepare = functools.partial(self.suite.prepare_for_agent, instance)
        with sandboxes.open(spec) as sandbox:
            if instance.collect == "patch":
                yield GitWorkspace(sandbox, sandboxes, prepare)
                return
            if checkpoint:
                self.suite.resume_machine(instance, sandbox, checkpoint.remembered)
            else:
                prepare(sandbox)
            if self.agent.needs_network and not spec.network:
                raise Refused("The agent has network: true, so it cannot work with --no-network.")
            yield Workspace(sandbox)

    def run_agent(self, workspace: Workspace, step: Instance, number: int = 0) -> Rollout:
        """Install the agent and give it its turn. A workflow does both for each of its nodes."""
        agent, limit = self.agent, self.runtime.limit("agent_timeout", step)
        job = self._job(workspace)
        if step.step_name:
            job.statement = agent.statement(step)
            job.node, job.journal = step.step_name, self.files.journal / f"step-{number}"
        result, seconds = AgentResult("crashed"), 0.0
        try:
            with contextlib.ExitStack() as turn:
                if not agent.is_workflow:
                    job.workspace = turn.enter_context(workspace.turn(on_host=agent.on_host))
                    job.sandbox = job.workspace.sandbox
                agent.install(job.sandbox)
                if servers := step.mcp_servers:
                    job.sandbox.upload({mcp.FILE: mcp.config(servers)}, job.sandbox.scratch)
                job.deadline = Deadline(limit)
                result = take_turn(agent, job)
                seconds = limit - job.deadline.left
                if not job.deadline.left:
                    told = f"The agent was stopped after {limit:g} s."
                    result = result._replace(exit="timeout", detail=told)
                if job.workspace and not agent.is_workflow:
                    job.workspace.end_processes()
                if job.in_place and not job.deadline.left:  # Else it could work on past its limit.
                    job.sandbox.end_processes()
        except BrokenWorkspace as damage:
            result = result._replace(exit="crashed", detail=str(damage))
        detail = result.detail and self.secrets.hidden(result.detail)
        usage = {key: getattr(job, key) for key in ("cost_usd", "input_tokens", "output_tokens")}
        alone = NodeRun(node=job.node, outcome=result.exit, seconds=seconds, detail=detail, **usage)
        return Rollout(
            agent_exit=result.exit,
            agent_seconds=seconds,
            nodes=(alone,) if result.nodes is None else result.nodes,
            detail=detail,
            messages=tuple(job.messages),
            **usage,
        )

    def collect(self, workspace: Workspace, step: Instance, rollout: Rollout) -> StoredRollout:
        """Take the patch or the named files. A live sandbox cannot be kept, so it is verified."""
        collected: dict[str, object] = {}
        remark, wanted = None, step.collect
        if wanted == "patch":
            collected["patch"] = patch = self.secrets.hidden_in_patch(workspace.patch)
            if patch != workspace.patch:
                remark = "A secret in the patch was replaced by its name."
        elif wanted == "sandbox":
            timeout = self.runtime.limit("timeout", step)
            verdict = self.runtime.scorer.verify(step, workspace.sandbox, timeout)
            collected["verdict"] = verdict.without(self.secrets)
        else:
            sandbox = workspace.sandbox
            try:
                collect = functools.partial(self.suite.collect_files, step, sandbox, self.secrets)
                collected["files"] = sandbox.retrying(collect)
            except OverflowError as error:
                remark = str(error)
        told = [rollout.detail, workspace.remark, remark]
        collected["detail"] = " ".join(filter(None, told)) or None
        return StoredRollout(**dict(rollout) | collected)

    def verify_apart(self, instance: Instance, work: bytes) -> tuple[Verdict, bool]:
        """The verdict on a patch or on files, from a fresh sandbox or, if True, from the cache."""
        verified = instance.separate_verifier or instance
        self._require(*verified.side_images)
        timeout = self.runtime.limit("timeout", instance)
        return self.runtime.scorer.score(verified, work, self._spec(verified), timeout)

    def _make_rollout(self) -> StoredRollout:
        check_room(self.config.folder)
        self._require(self.image())
        if given := self.agent.prediction(self.instance, self.config.trial.repeat):
            return StoredRollout(**dict(given) | {"patch": mended(given.patch)})
        record = self.files.record.find(Record)
        if record and record.patch is not None:  # Its rollout was pruned, but all of it is here.
            kept = set(Rollout.model_fields) - {"detail"}
            return StoredRollout(**record.model_dump(include=kept, exclude_none=True))
        if not self._usd:  # Read now, since the agent's turn must not wait for the storage.
            self._usd = self._stored_usd = spent(self.files.spent)
        try:
            self.agent.check_unchanged()
            # A verifier that cannot be built is met before the agent is paid.
            self._require(*self.instance.all_images.keys() - {self.instance.image})
            if self._resumable:
                return self._resumable.run()
            with self.open() as workspace:
                rollout = self.run_agent(workspace, self.instance)
                return self.collect(workspace, self.instance, rollout)
        except (Fault, Refused) as error:  # They may quote the agent, or the task's programs.
            hidden = type(error)(*(self.secrets.hidden(str(each)) for each in error.args))
            if isinstance(hidden, Refused):
                self.runtime.stop.drain(hidden)
            raise hidden from error.__cause__

    def _score(self) -> Record:
        self._require(self.image())
        rollout = self.files.rollout.load(StoredRollout)
        if rollout.verdict:
            return self._record(rollout, rollout.verdict)
        verdict, cached = self.verify_apart(self.instance, rollout.patch or rollout.files)
        return self._record(rollout, verdict, cached=cached)

    def _spec(self, instance: Instance, builds: "tuple[Built, ...]" = ()) -> SandboxSpec:
        """With these installs, and with a proxy if the instance has an allow-list."""
        spec = self.runtime.spec(instance, self.config.owner)
        if instance.has_allow_list and spec.setup and spec.network:
            from evoshard.agents.gateway import proxy
            from evoshard.installs.install import Install

            builds = builds or (Install().build(),)  # The proxy's relay takes a Python.
            serving = functools.partial(proxy.serving, builds[0])
            spec = dataclasses.replace(spec, setup=dataclasses.replace(spec.setup, proxy=serving))
        return dataclasses.replace(spec, mounts=(*spec.mounts, *(each.mount for each in builds)))

    def _job(self, workspace: Workspace) -> Job:
        job = Job(
            instance_id=self.instance.id,
            repeat=self.config.trial.repeat,
            statement=self.agent.statement(self.instance),
            role="builder",
            tools=(),
            max_steps=None,
            node="agent",
            sandbox=workspace.sandbox,
            deadline=Deadline(None),
            stopped=self.runtime.stop,
            secrets=self.secrets,
            notice=self.runtime.notice,
            on_charge=self._charge,
            check_budget=self._check_budget,
            mcp_servers=self.instance.mcp_servers,
            in_place=self.instance.collect != "patch",
            logs=AgentLogs(self.files.agent_output, self.files.agent_logs, self.secrets),
            workspace=workspace,
            journal=self.files.journal,
        )
        workspace.sandbox.on_wait = lambda since: job.deadline.excuse(since)
        return job

    @functools.cached_property
    def secrets(self) -> Secrets:
        return self.agent.redactor(*self.instance.secret_names)

    def _charge(self, usd: float) -> None:
        """Store dollars as they are spent, so that they count even if the attempt is lost."""
        self.runtime.count_spending(usd)
        try:
            self._store_spending(usd)
        except OSError as error:  # It must not end the turn, and pass for the agent's crash.
            if not full_disk(error, self.config.folder):
                raise

    def _check_budget(self) -> None:
        if reason := self.runtime.stop_at_cap():
            raise reason

    def _store_spending(self, usd: float = 0) -> None:
        with self._charging:
            self._usd += usd
            if self._usd != self._stored_usd:
                self.files.spent.save(Spent(usd=self._usd))
                self._stored_usd = self._usd

    def _save(self, rollout: StoredRollout) -> None:
        self.files.rollout.save(rollout)
        if self._resumable:
            self._resumable.discard()
        self.files.journal.remove()
        self._store_spending()

    def _require(self, *images: str | None) -> None:
        if self.runtime.images:
            for image in filter(None, images):
                self.runtime.images.require(image)

    def _step(self, name: str, work: Callable[[], Result]) -> Result:
        trial = str(self.config.trial)
        logger.debug("%s: %s", trial, name)
        try:
            return self.runtime.policy.through_outages(work, trial, self.config.folder)
        except Exception:
            self._faults += 1
            raise

    def _record(
        self, rollout: StoredRollout | None, verdict: Verdict, *, cached: bool = False
    ) -> Record:
        files, instance = self.files, self.instance
        if rollout and rollout.messages:  # Readers get a file of its own, and it is not kept twice.
            files.trajectory.save(Trajectory(messages=rollout.messages), indent=1)
            files.rollout.save(rollout.model_copy(update={"messages": ()}))
        if verdict.log:
            files.log.write(verdict.log)
        known_cost = rollout and sum(run.cost_usd or 0 for run in rollout.nodes or ())
        image = self.runtime.image_of(instance.separate_verifier or instance)
        record = Record(
            **outcome_columns(instance, rollout, verdict),
            repeat=self.config.trial.repeat,
            shard=self.config.shard,
            agent=self.agent.identity.name,
            verdict_cached=cached,
            lost_cost_usd=round(spent(files.spent) - (known_cost or 0), 9) or None,
            attempts=self._faults + (verdict.status != "error"),
            image=image if self.runtime.sandboxes.kind.runs_images else None,
            log_path=files.log.name if verdict.log else None,
            trajectory_path=files.trajectory.name if files.trajectory.is_file() else None,
            worker=f"{socket.gethostname()}:{os.getpid()}",
            started_at=self._started,
            finished_at=datetime.now(UTC),
        )
        files.record.save(record)
        logger.debug("%s: %s", self.config.trial, record.status)
        return record


def _with_backoff(trial: TrialRunner) -> Record:
    trial.runtime.policy.with_backoff(trial.roll_out)
    return trial.runtime.policy.with_backoff(trial.score)


def run_trial(
    config: TrialConfig, steps: Callable[[TrialRunner], Record] = _with_backoff
) -> TrialResult:
    """Take a trial to its record. `steps` calls `roll_out` and `score`, each with its retries.

    A fault that outlasts them gives a record with the status `error`. If the run is stopping,
    nothing is recorded, and what is stored so far waits for the next start.
    """
    trial = TrialRunner(config)
    stop, images, record = trial.runtime.stop, trial.runtime.images, None
    if trial.is_barred():
        return TrialResult(None, stop.reason)
    try:
        with images.keeping(trial.image()) if images else contextlib.nullcontext():
            record = steps(trial)
    except Stopped:
        raise
    except Exception as error:
        if not (isinstance(error, Refused | WorkRemains) and stop.reason):
            with contextlib.suppress(WorkRemains):
                record = trial.give_up(error)
    return TrialResult(record, stop.reason)
