"""Studies whose evaluator is a function of the test's own."""

import logging
import random
from pathlib import Path

import pyarrow.parquet as pq

from evoshard.search.constraints import Constraints
from evoshard.search.engine import Search
from evoshard.search.models import Outcome, SearchState
from evoshard.search.proposer import default_proposer
from evoshard.studies.config import load_study
from evoshard.studies.evaluator import Evaluator
from evoshard.studies.models import StudyState
from evoshard.studies.opening import StudySetup
from evoshard.studies.study import Study
from evoshard.workflows.canonical import behaviour
from evoshard.workflows.workflow import Workflow

TRAINING = [f"train-{n}" for n in range(20)]
HOLDOUT = [f"held-{n}" for n in range(12)]
SOLO = Workflow.from_dict(
    {
        "name": "solo",
        "start_node": "build",
        "nodes": {"build": {"_type": "AgentNode", "role": "builder", "model": "small"}},
    }
)
SETTINGS = {
    "out": "study",
    "evaluator": f"{__name__}:evaluate",
    "training_instances": TRAINING,
    "holdout_instances": HOLDOUT,
    "budget": 300,
    "models": ["small", "large"],
    "max_nodes": 4,
}


def is_large(workflow):
    return any(node.edits_code and node.model == "large" for node in workflow.nodes.values())


def large_wins(workflow, instance_id, repeat):
    """A coin that is the same on every call, and falls well 9 times in 10 for the large model."""
    coin = random.Random(f"{behaviour(workflow)} {instance_id} {repeat}").random()
    return float(coin < (0.9 if is_large(workflow) else 0.15))


class Script(Evaluator):
    """Notes every call."""

    def __init__(self, function):
        self.function, self.calls = function, []

    def __call__(self, workflow, instance_id, repeat):
        result = self.function(workflow, instance_id, repeat)
        self.calls.append((behaviour(workflow), instance_id, repeat))
        return result

    def run(self, jobs):
        results = [self(job.workflow, *job.request[1:]) for job in jobs]
        return [r if isinstance(r, Outcome) else Outcome(score=float(r)) for r in results]


def in_memory(function, *, seed=SOLO, proposer=None, ask=None, state=None, **settings):
    config = load_study(None, SETTINGS | settings)
    state = state or StudyState(search=SearchState())
    constraints = Constraints(
        mandatory=config.mandatory, frozen=config.frozen, max_nodes=config.max_nodes
    )
    search = Search(config, seed, config.training_instances, constraints, state.search)
    proposer = proposer or default_proposer(seed, config.space, constraints, ask)
    return Study(config, state, search, Script(function), proposer)


evaluate = large_wins
"""What a study on disk calls. Tests put their own in its place."""


def on_disk(**settings):
    """A whole study through the library alone, with no Prefect."""
    SOLO.save(Path("solo.yaml"))
    setup = StudySetup(load_study(None, SETTINGS | {"seed_workflow": "solo.yaml"} | settings))
    with setup.working() as study:
        return setup.finish(study, study.complete())


def table(name, folder="study"):
    return pq.read_table(Path(folder) / f"{name}.parquet").to_pylist()


def timeless(result):
    return result.model_dump(exclude={"hours_spent"})


def notices(caplog):
    return [each.message for each in caplog.records if each.levelno == logging.WARNING]
