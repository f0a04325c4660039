"""Sets up a study of an agent's files: its editor, and the checks that a child has to pass."""

from evoshard.agents.base import Agent
from evoshard.agents.command import Command
from evoshard.agents.load import refuse_typed_keys, refuse_unpriced
from evoshard.errors import Refused, listing
from evoshard.search.file_proposer import Editor, FileProposer, Flaw
from evoshard.search.files import Files
from evoshard.search.proposal import Ask
from evoshard.studies.config import StudyConfig
from evoshard.studies.editors import AgentEditor, Briefing, ModelEditor
from evoshard.studies.file_sandbox import FileSandbox
from evoshard.studies.folder import StudyFolder
from evoshard.studies.leaks import Leaks
from evoshard.studies.seed_files import SeedFiles, sandboxed_agent
from evoshard.suites.base import Suite


class FileSetup:
    """Made before anything is spent. Raises Refused if one of them cannot work."""

    def __init__(
        self,
        config: StudyConfig,
        seed: SeedFiles,
        suite: Suite | None,
        sandbox_kind: str | None,
        folder: StudyFolder,
        ask: Ask | None,
        leaks: Leaks,
    ) -> None:
        self._seed, self._leaks, self._command = seed, leaks, config.validate_command
        instances = suite.instances if suite else {}
        task = instances.get(config.training[0])
        self._sandbox = FileSandbox(config, sandbox_kind, task)
        self.notices = list(seed.notices)
        if config.objective == "cheaper" and not config.evaluator and _reports_own_cost(seed.agent):
            self.notices.append(
                "The agent reports its own cost, so an edit could seem cheaper by reporting less. "
                "Keep that code out of evolve_files, or give the agent a `model` for the gateway."
            )
        self.editor_agent: Agent | None = None
        briefing = Briefing(config, {key: each.statement for key, each in instances.items()})
        telling = [
            path for path, text in seed.files.items() if briefing.tells_of_holdout(path, text)
        ]
        if telling:
            raise Refused(
                f"{listing(telling, 3)} names holdout tasks, which the proposer must not see. "
                "Take them out, or narrow evolve_files."
            )
        editor: Editor
        if config.editor:
            self.editor_agent = agent = self._editor(config, suite)
            editor = AgentEditor(agent, briefing, folder, seed, self._sandbox)
            if editor.withheld:
                self.notices.append(
                    f"The editor's copy lacks {listing(editor.withheld)}, for naming the holdout."
                )
        else:
            assert ask
            editor = ModelEditor(ask, briefing, folder)
        self.proposer = FileProposer(seed.space, editor, self._flaw, config.merge)
        if config.editor or self._command:
            self.notices += self._sandbox.check(self.editor_agent)
        is_new = not folder.exists()
        if is_new and (failure := self._validate(seed.files)):
            raise Refused(
                f"The agent's own files do not pass validate, so no child could. {failure}\n"
                "Mend the command. It runs in a sandbox, in a copy of the folder."
            )

    def _editor(self, config: StudyConfig, suite: Suite | None) -> Agent:
        assert config.editor
        agent = sandboxed_agent(config.editor, config.folder, "editor")
        if not agent.definition:
            raise Refused(
                f"The editor {config.editor} only gives patches that it has. "
                "Give an agent that works, such as claude-code or cmd:COMMAND."
            )
        try:
            self.notices += agent.check_tasks(suite, []) if suite else agent.check()
            refuse_typed_keys(agent)
            if config.budget.usd:
                refuse_unpriced(agent, "a budget in dollars")
        except Refused as refusal:
            where = "on the host" if agent.on_host else "in the sandbox"
            raise Refused(
                f"The editor, which runs {where}, cannot be used.", *refusal.problems
            ) from None
        return agent

    def _flaw(self, files: Files) -> Flaw | None:
        if flaw := self._leaks.flaw(self._seed.files, files):
            return flaw
        try:
            self._seed.agent_with(files)
        except Refused as refusal:
            return Flaw("invalid", str(refusal))
        return Flaw("invalid", failure) if (failure := self._validate(files)) else None

    def _validate(self, files: Files) -> str | None:
        if not self._command:
            return None
        return self._sandbox.validate(self._command, self._seed.archive(files))


def _reports_own_cost(agent: Agent) -> bool:
    return agent.is_user_code or (isinstance(agent, Command) and not agent.served_model)
