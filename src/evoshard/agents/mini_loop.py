"""Runs mini-swe-agent's loop, with our model calls and our sandbox. Slow to import."""

import importlib
import os
import shlex
from typing import TYPE_CHECKING, Any

from evoshard.agents.briefs import shortened, with_tools
from evoshard.agents.job import AgentResult, Job
from evoshard.agents.llm import ChatModel, ConversationTooLarge, OutOfTime, Rejected
from evoshard.agents.prices import litellm
from evoshard.files.stored import home
from evoshard.sandboxes.base import CHORE_SECONDS

if TYPE_CHECKING:
    from evoshard.agents.mini import Mini, MiniBase, MiniSweBench

# As it is imported, the package prints a banner, makes a folder, and loads keys from it.
os.environ.setdefault("MSWEA_SILENT_STARTUP", "1")
os.environ.setdefault("MSWEA_GLOBAL_CONFIG_DIR", str(home() / "mini-swe-agent"))
litellm()
_agents, _errors, _models, _tools = (
    importlib.import_module(f"minisweagent.{name}")
    for name in ("agents.default", "exceptions", "models", "models.utils.actions_toolcall")
)

SUBMIT = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
_SHOWN_CHARACTERS = 10_000
_QUIET_TOOLS = dict.fromkeys(("PAGER", "GIT_PAGER", "MANPAGER"), "cat") | {
    "TQDM_DISABLE": "1",
    "PIP_PROGRESS_BAR": "off",
}

# The files as a turn found them are noted in an index of our own, and put back from there.
_OWN_INDEX = 'export GIT_INDEX_FILE="$EVOSHARD_SCRATCH/before-mini"\n'
_NOTE_FILES = (
    f'index=$(git rev-parse --git-path index)\n{_OWN_INDEX}cp -p "$index" "$GIT_INDEX_FILE"\n'
    "git add -A --ignore-errors >/dev/null 2>&1 || true; pwd"
)
# Twice, since the first may remove a new .gitignore that hid other new files.
_UNDO_EDITS = f"{_OWN_INDEX}git checkout -q -- .; git clean -ffdq; git clean -ffdq"
# The strictest and the most lenient of the harness's ways.
_APPLY = (
    'patch=$EVOSHARD_SCRATCH/submitted.diff; cat >"$patch"; git apply "$patch" || '
    'patch --batch --forward --fuzz=5 --no-backup-if-mismatch -p1 -i "$patch"'
)

_BY_TOOL = "Every reply has to call the bash tool."
_BY_TEXT = "Every reply has to hold exactly one command, fenced like this:\n```bash\nls\n```"
_FENCE = r"```(?:bash|sh|mswea_bash_command)\s*\n(.*?)\n```"
_ENDING = (
    "When you are done, run one last command whose output has the line "
    f"{SUBMIT} first and your report after it:\nprintf '%s\\n' {SUBMIT} 'your report'"
)
_SYSTEM = (
    "You are a software engineer at a shell in a code repository. Each command starts a new shell "
    "in the repository's folder. There is no network and no terminal, so use no interactive "
    "program. Your edits to the files are the result; there is no need to commit them."
)
_SYSTEM_IN_PLACE = (
    "You are an engineer at a shell on a Linux machine. Each command starts a new shell in the "
    "same folder. There is no terminal, so use no interactive program. The state in which you "
    "leave the machine is the result, with whatever you have started in the background."
)


def run_with_our_config(agent: "Mini", job: Job) -> AgentResult:
    """The edits in the sandbox are the result, however the turn ends."""
    rules = f"{_BY_TOOL if agent.tool_calls else _BY_TEXT}\n{_ENDING}"
    model_config: dict[str, Any] = {"format_error_template": "{{ error }} " + rules}
    if not agent.tool_calls:
        model_config |= {"model_class": "litellm_textbased", "action_regex": _FENCE}
    loop = _agents.DefaultAgent(
        _model(agent, job, model_config),
        _Shell(agent, job, agent.command_timeout, _QUIET_TOOLS, _SHOWN_CHARACTERS),
        system_template=f"{_SYSTEM_IN_PLACE if job.in_place else _SYSTEM}\n\n{rules}",
        instance_template="{{ task }}",
        step_limit=job.max_steps or agent.max_steps,
        cost_limit=agent.max_cost,
    )
    result = _run(agent, loop, job)
    return result._replace(answer=result.answer.strip() or _last_words(job))


def run_with_swebench_config(agent: "MiniSweBench", job: Job) -> AgentResult:
    """The submitted patch is the result. Every other edit is undone."""
    config, sandbox = agent.swebench_config, job.sandbox
    folder = sandbox.chore("note the files", _NOTE_FILES).decode(errors="replace").splitlines()[-1]
    environment, settings = config["environment"], dict(config["agent"])
    # Its prompt names the folder of SWE-bench's images, which other tasks do not use.
    settings["instance_template"] = settings["instance_template"].replace(
        environment["cwd"], "{{ folder }}"
    )
    settings["step_limit"] = job.max_steps or settings["step_limit"]
    # BASH_ENV is its way into the task's environment, which `Job.run` has entered already.
    variables = {name: value for name, value in environment["env"].items() if name != "BASH_ENV"}
    shell = _Shell(agent, job, environment["timeout"], variables)
    loop = _agents.DefaultAgent(_model(agent, job, config["model"]), shell, **settings)
    loop.extra_template_vars["folder"] = folder
    result = _run(agent, loop, job)

    def undo_edits() -> None:
        sandbox.end_processes()
        sandbox.chore("undo the edits that were not submitted", _UNDO_EDITS)

    def keep_only(patch: str) -> bool:
        undo_edits()
        if not patch.strip():
            return True
        if sandbox.run(_APPLY, timeout=CHORE_SECONDS, stdin=patch.encode()).exit_code == 0:
            return True
        undo_edits()
        return False

    if not sandbox.retrying(lambda: keep_only(result.answer)):
        result = result._replace(detail="The submitted patch does not apply.")
    return result._replace(answer=_last_words(job))


class _Shell:
    """What mini-swe-agent calls an environment."""

    def __init__(
        self,
        agent: "MiniBase",
        job: Job,
        timeout: float,
        variables: dict[str, str],
        max_characters: int | None = None,
    ) -> None:
        self._job, self._timeout, self._max_characters = job, timeout, max_characters
        if agent.snapshot:
            variables = variables | {"EVOSHARD_FILES": agent.files_in(job.sandbox)}
        self._exports = shlex.join(["export", *(f"{k}={v}" for k, v in variables.items())])

    def execute(self, action: dict[str, Any]) -> dict[str, Any]:
        command = action["command"]
        if not isinstance(command, str) or "\0" in command:
            return {"output": "", "returncode": -1, "exception_info": "The command is not text."}
        # From a file, since an argument's length is limited and a command may write a long file.
        script = '"$EVOSHARD_SCRATCH/command.sh"'
        done = self._job.run(
            f"{self._exports}\ncat >{script} && exec bash {script} </dev/null",
            timeout=self._timeout,
            stdin=command.encode(errors="replace"),
        )
        first, _, report = done.text.lstrip().partition("\n")
        if first.strip() == SUBMIT and done.exit_code == 0:
            extra = {"exit_status": "Submitted", "submission": report}
            raise _errors.Submitted({"role": "exit", "content": report, "extra": extra})
        return {
            "output": shortened(done.text, self._max_characters or len(done.text)),
            "returncode": -1 if done.timed_out else done.exit_code,
            "exception_info": f"Killed after {done.seconds:.0f} s." if done.timed_out else "",
        }

    def get_template_vars(self) -> dict[str, Any]:
        return {}

    def serialize(self) -> dict[str, Any]:
        return {}


def _model(chat: ChatModel, job: Job, config: dict[str, Any]) -> Any:
    """mini-swe-agent's model, which parses the replies, over our own calls and prices."""
    model = _models.get_model(chat.model, config)
    extra = {k: v for k, v in model.config.model_kwargs.items() if k not in chat.parameters}
    if "action_regex" not in config:
        extra["tools"] = [_tools.BASH_TOOL]
    last_cost = 0.0

    def query(messages: list[dict[str, Any]]) -> Any:
        nonlocal last_cost
        before = job.cost_usd or 0.0
        reply = chat.complete(
            messages,
            deadline=job.deadline,
            stopped=job.stopped,
            notice=job.notice,
            charge=job.charge,
            **extra,
        )
        last_cost = (job.cost_usd or 0.0) - before
        calls = reply.response.choices[0].message.tool_calls or []
        shown = [f"{call.function.name}({call.function.arguments})" for call in calls]
        job.log("assistant", "\n".join(filter(None, [reply.text, *shown])))
        return reply.response

    model._query = query
    model._calculate_cost = lambda _: {"cost": last_cost}
    model.abort_exceptions = [Exception]  # `complete` has done the retrying.
    return model


def _run(agent: "MiniBase", loop: Any, job: Job) -> AgentResult:
    """Run the loop to its end. The answer is what the agent submitted, if it did."""
    job.statement = agent.prompted(job)
    if instructions := agent.instructions_with_skills(job.sandbox):
        # As a value, since the user's text is no template.
        loop.extra_template_vars["instructions"] = instructions
        loop.config.system_template += "\n\n{{ instructions }}"
    add_messages = loop.add_messages

    def add_and_log(*messages: dict[str, Any]) -> Any:
        for message in messages:
            if message["role"] not in ("assistant", "exit"):
                job.log(message["role"], message["content"])
        return add_messages(*messages)

    loop.add_messages = add_and_log
    try:
        ending = loop.run(with_tools(job))
    except OutOfTime:
        return AgentResult("timeout")
    except ConversationTooLarge as error:
        return AgentResult("limit", detail=f"The conversation grew too large: {error}.")
    except Rejected as error:
        return AgentResult("crashed", detail=f"The conversation was rejected: {error}.")
    if ending["exit_status"] == "Submitted":
        return AgentResult("finished", ending["submission"])
    if ending["exit_status"] == "LimitsExceeded":
        steps, dollars = loop.config.step_limit, loop.config.cost_limit
        limit = f"{steps} steps" if loop.n_calls >= steps else f"${dollars:g}"
        return AgentResult("limit", detail=f"The agent reached its limit of {limit}.")
    return AgentResult("crashed", detail="Three replies in a row had no usable command.")


def _last_words(job: Job) -> str:
    return next((each.text for each in reversed(job.messages) if each.role == "assistant"), "")
