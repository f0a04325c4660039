"""The model and the environment that mini-swe-agent's loop is given. Slow to import."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from evoshard.agents.briefs import shortened, with_tools
from evoshard.agents.job import AgentResult, Job
from evoshard.agents.llm import ContextFull, OutOfTime, Rejected, litellm
from evoshard.files.stored import home

if TYPE_CHECKING:
    from evoshard.agents.mini import Mini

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
_QUIET_TOOLS = "export PAGER=cat GIT_PAGER=cat MANPAGER=cat TQDM_DISABLE=1 PIP_PROGRESS_BAR=off\n"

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


class _Shell:
    """What mini-swe-agent calls an environment."""

    def __init__(self, job: Job, timeout: float) -> None:
        self._job, self._timeout = job, timeout

    def execute(self, action: dict[str, Any]) -> dict[str, Any]:
        command = action["command"]
        if not isinstance(command, str) or "\0" in command:
            return {"output": "", "returncode": -1, "exception_info": "The command is not text."}
        # From a file, since an argument's length is limited and a command may write a long file.
        script = '"$EVOSHARD_SCRATCH/command.sh"'
        done = self._job.run(
            f"{_QUIET_TOOLS}cat >{script} && exec bash {script} </dev/null",
            timeout=self._timeout,
            stdin=command.encode(errors="replace"),
        )
        first, _, report = done.text.lstrip().partition("\n")
        if first.strip() == SUBMIT and done.exit_code == 0:
            extra = {"exit_status": "Submitted", "submission": report}
            raise _errors.Submitted({"role": "exit", "content": report, "extra": extra})
        return {
            "output": shortened(done.text, _SHOWN_CHARACTERS),
            "returncode": -1 if done.timed_out else done.exit_code,
            "exception_info": f"Killed after {done.seconds:.0f} s." if done.timed_out else "",
        }

    def get_template_vars(self) -> dict[str, Any]:
        return {}

    def serialize(self) -> dict[str, Any]:
        return {}


def _model(settings: "Mini", job: Job, rules: str) -> Any:
    """mini-swe-agent's model, which parses the replies, over our own calls and prices."""
    config: dict[str, Any] = {"format_error_template": "{{ error }} " + rules}
    if not settings.tool_calls:
        config |= {"model_class": "litellm_textbased", "action_regex": _FENCE}
    model = _models.get_model(settings.model, config)
    tools = {"tools": [_tools.BASH_TOOL]} if settings.tool_calls else {}
    last_cost = 0.0

    def query(messages: list[dict[str, Any]]) -> Any:
        nonlocal last_cost
        reply = settings.complete(
            messages, deadline=job.deadline, stopped=job.stopped, notice=job.notice, **tools
        )
        job.charge(reply.cost_usd, reply.input_tokens, reply.output_tokens)
        last_cost = reply.cost_usd or 0.0
        if not reply.response.choices:
            reply.response.choices = [litellm().Choices()]
        calls = reply.response.choices[0].message.tool_calls or []
        shown = [f"{call.function.name}({call.function.arguments})" for call in calls]
        job.log("assistant", "\n".join(filter(None, [reply.text, *shown])))
        return reply.response

    model._query = query
    model._calculate_cost = lambda _: {"cost": last_cost}
    model.abort_exceptions = [Exception]  # `complete` has done the retrying.
    return model


def run_loop(settings: "Mini", job: Job) -> AgentResult:
    rules = f"{_BY_TOOL if settings.tool_calls else _BY_TEXT}\n{_ENDING}"
    steps = job.max_steps or settings.max_steps
    loop = _agents.DefaultAgent(
        _model(settings, job, rules),
        _Shell(job, settings.command_timeout),
        system_template=f"{_SYSTEM_IN_PLACE if job.in_place else _SYSTEM}\n\n{rules}",
        instance_template="{{ task }}",
        step_limit=steps,
        cost_limit=settings.max_cost,
    )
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
        return AgentResult("timeout", _last_words(job))
    except ContextFull:
        return AgentResult(
            "limit", _last_words(job), "The conversation outgrew the model's context."
        )
    except Rejected as rejection:
        return AgentResult(
            "crashed", _last_words(job), f"The conversation was rejected: {rejection}."
        )
    if ending["exit_status"] == "Submitted":
        return AgentResult("finished", ending["submission"].strip() or _last_words(job))
    if ending["exit_status"] == "LimitsExceeded":
        limit = f"{steps} steps" if loop.n_calls >= steps else f"${settings.max_cost:g}"
        return AgentResult("limit", _last_words(job), f"The agent reached its limit of {limit}.")
    return AgentResult("crashed", _last_words(job), "Three replies in a row had no usable command.")


def _last_words(job: Job) -> str:
    return next((each.text for each in reversed(job.messages) if each.role == "assistant"), "")
