"""From a study's settings to its reflection model and its proposer of workflows."""

import functools
import random

from evoshard.agents.llm import ChatModel, Rejected
from evoshard.errors import Refused
from evoshard.files.settings import validated
from evoshard.progress import listener
from evoshard.search.constraints import Constraints
from evoshard.search.files import diff
from evoshard.search.proposal import Ask, Evidence, Proposal, Proposer, Rejection, Reply
from evoshard.search.proposer import default_proposer
from evoshard.search.reflection import MAX_REQUEST
from evoshard.studies.config import StudyConfig
from evoshard.studies.editors import LONGEST_REQUEST
from evoshard.studies.leaks import Leaks
from evoshard.studies.user_code import OwnProposer
from evoshard.workflows.canonical import prompt_of
from evoshard.workflows.nodes import AgentNode, GateNode
from evoshard.workflows.workflow import Workflow


def workflow_proposer(
    config: StudyConfig, seed: Workflow, constraints: Constraints, ask: Ask | None, leaks: Leaks
) -> Proposer:
    """Our own mutations cannot quote a task, so only a model's or the user's are checked for it."""
    if config.proposer:
        return _LeakGuard(OwnProposer(config, seed, constraints, ask), leaks)
    proposer = default_proposer(seed, config.space, constraints, ask)
    return _LeakGuard(proposer, leaks) if ask else proposer


class _LeakGuard:
    """Rejects a child whose prompts quote the tasks."""

    def __init__(self, proposer: Proposer, leaks: Leaks) -> None:
        self._proposer, self._leaks = proposer, leaks

    def propose(
        self, parent: Workflow, evidence: Evidence, rate: float, rng: random.Random
    ) -> Proposal:
        made = self._proposer.propose(parent, evidence, rate, rng)
        old, new = _prompts(parent), _prompts(made.workflow or parent)
        if not (flaw := self._leaks.flaw(old, new)):
            return made
        rejection = Rejection(cause=flaw.cause, detail=flaw.detail, diff=diff(old, new))
        return Proposal(None, cost_usd=made.cost_usd, rejection=rejection)


def _prompts(workflow: Workflow) -> dict[str, str]:
    nodes = workflow.nodes.items()
    return {name: prompt_of(node) for name, node in nodes if isinstance(node, AgentNode | GateNode)}


def reflection_model(config: StudyConfig) -> Ask | None:
    if not (given := config.reflection_model):
        return None
    settings = {"model": given} if isinstance(given, str) else given
    model = validated(ChatModel, settings, "reflection_model")
    model.check_access()
    if config.budget.usd and (cause := model.unpriced()):
        raise Refused(f"With this reflection_model, a budget in dollars could not hold. {cause}")

    longest = LONGEST_REQUEST if config.agent else MAX_REQUEST
    notice_once = functools.cache(lambda message: listener().notice(message))

    def ask(prompt: str) -> Reply:
        costs: list[float | None] = []
        try:
            completion = model.complete(
                [{"role": "user", "content": prompt}],
                notice=listener().notice,
                charge=lambda cost, *_: costs.append(cost),
            )
        except Rejected:
            notice_once(
                f"The reflection model {model.model} turned a request down, so another mutation "
                f"takes its place. See that its context holds {longest:,} characters."
            )
            text = ""
        else:
            text = completion.text
            if completion.response.choices[0].finish_reason == "length":
                notice_once(
                    f"A reply of the reflection model {model.model} was cut off. "
                    "Raise max_tokens in its parameters, or have it rewrite less."
                )
        return Reply(text, None if None in costs else sum(filter(None, costs)))

    return ask
