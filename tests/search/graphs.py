"""Workflows for the tests of hashing and mutation."""

import random
from itertools import pairwise

from evoshard.search.constraints import Constraints
from evoshard.search.proposal import Evidence, MutationSpace
from evoshard.search.proposer import RandomProposer
from evoshard.workflows.validation import check
from evoshard.workflows.workflow import Workflow
from tests.support import ROOT

SEED = Workflow.load(ROOT / "data/workflows/seed.yaml")
SPACE = MutationSpace(
    models=("small", "large"), tools=("a", "b", "c"), max_steps=(10, 20, 80), timeouts=(60, 600)
)


def agent(role, **fields):
    return {"_type": "AgentNode", "role": role, **fields}


def workflow(nodes, *paths, loops=(), **fields):
    """A path is ids with spaces between them. With none, the nodes run in their order."""
    pairs = [pair for path in paths or [" ".join(nodes)] for pair in pairwise(path.split())]
    edges = [{"source": source, "target": target} for source, target in pairs]
    edges += [{"source": s, "target": t, "condition": "reloop"} for s, t in loops]
    made = Workflow.from_dict(
        {"name": "test", "start_node": next(iter(nodes)), "nodes": nodes, "edges": edges} | fields
    )
    check(made, "test")
    return made


def forked(branches, last, **join):
    nodes = {
        "fork": {"_type": "ForkNode", "targets": list(branches)},
        **branches,
        "join": {"_type": "JoinNode", "sources": list(branches), **join},
        "last": last,
    }
    return workflow(nodes, "join last")


SOLO = workflow({"build": agent("builder")})
TANGLE = workflow(
    {
        "fork": {"_type": "ForkNode", "targets": ["look", "plan"]},
        "look": agent("researcher", writes=["n/look.md"]),
        "plan": agent("strategist", writes=["n/plan.md"], blocking=False),
        "join": {
            "_type": "JoinNode",
            "sources": ["look", "plan"],
            "reads": ["n/look.md", "n/plan.md"],
            "writes": ["n/all.md"],
        },
        "build": agent("builder", model="small", reads=["n/all.md"]),
        "lint": {"_type": "FnNode", "command": "make lint", "writes": ["lint.txt"]},
        "audit": agent("auditor", prompt_template="Read lint.txt.", reads=["lint.txt"], edits=True),
        "gate": {"_type": "GateNode", "evaluator_type": "fn", "evaluator_command": "make test"},
    },
    "join build lint audit gate",
    loops=[("gate", "build")],
    models={"small": "repair", "large": {"command": "agent --large"}},
)


def edited(workflow, name, **fields):
    return workflow.changed(nodes=workflow.nodes | {name: workflow.nodes[name].changed(**fields)})


def only(operator, space=SPACE):
    return space.model_copy(update={"weights": {operator: 1.0}})


def children(parent, space=SPACE, count=30, rate=0.0, **constraints):
    proposer, rng = RandomProposer(parent, space, Constraints(**constraints)), random.Random(0)
    return [proposer.propose(parent, Evidence(), rate, rng) for _ in range(count)]


def lineage(seed, rng, length, space=SPACE, **constraints):
    proposer, line = RandomProposer(seed, space, Constraints(**constraints)), [seed]
    for _ in range(length):
        line.append(proposer.propose(line[-1], Evidence(), 0.5, rng).workflow)
    return line
