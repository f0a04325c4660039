import json
import os
import random
import re
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evoshard.workflows.canonical import behaviour
from evoshard.workflows.roles import PROMPTS
from evoshard.workflows.workflow import Workflow
from tests.search.graphs import SEED, SOLO, TANGLE, agent, edited, forked, lineage, workflow


def disguised(original, rng):
    """With other ids, aliases and paths of notes, and all that has no order shuffled."""

    def shuffled(items):
        return rng.sample(list(items), len(items))

    def new(old, form):
        return {name: form.format(number) for number, name in enumerate(shuffled(old))}

    ids, aliases = new(original.nodes, "x{}"), new(original.models, "m{}")
    written = sorted({path for node in original.nodes.values() for path in node.writes})
    in_commands = {p for n in original.nodes.values() if hasattr(n, "command") for p in n.writes}
    paths = new([path for path in written if path not in in_commands], "other/{}.txt")
    values = original.to_dict()
    for node in values["nodes"].values():
        node["id"] = ids[node["id"]]
        for field, names in [("reads", paths), ("writes", paths), ("sources", ids), ("tools", {})]:
            if field in node:
                node[field] = shuffled([names.get(each, each) for each in node[field]])
        if "targets" in node:
            node["targets"] = [ids[each] for each in node["targets"]]
        if "model" in node:
            node["model"] = aliases.get(node["model"], node["model"])
    edges = [e | {"source": ids[e["source"]], "target": ids[e["target"]]} for e in values["edges"]]
    return Workflow.from_dict(
        {
            "name": "other",
            "terminal": True,
            "start_node": ids[original.start_node],
            "nodes": {node["id"]: node for node in shuffled(values["nodes"].values())},
            "edges": shuffled(edges),
            "models": {aliases[key]: model for key, model in original.models.items()},
        }
    )


@settings(max_examples=40)
@given(st.sampled_from([SOLO, SEED, TANGLE]), st.integers(0, 10**6))
def test_names_and_order_do_not_count(seed, number):
    rng = random.Random(number)
    for each in lineage(seed, rng, 8)[::2]:
        assert behaviour(disguised(each, rng)) == behaviour(each)


def test_the_hash_is_the_same_in_every_process(tmp_path):
    TANGLE.save(tmp_path / "w.yaml")
    script = (
        "import pathlib; from evoshard.workflows import canonical, workflow;"
        "print(canonical.behaviour(workflow.Workflow.load(pathlib.Path('w.yaml'))))"
    )
    for hash_seed in ("1", "2"):
        env = os.environ | {"PYTHONHASHSEED": hash_seed}
        printed = subprocess.check_output([sys.executable, "-c", script], env=env, text=True)
        assert printed.strip() == behaviour(TANGLE)
    assert re.fullmatch("[0-9a-f]{64}", behaviour(TANGLE))


def test_every_field_that_a_run_heeds_counts():
    changes = {
        "build": {
            "role": "refiner",
            "model": "large",
            "prompt_template": "Fix it.",
            "tools": ["a"],
            "timeout": 5,
            "max_iterations": 2,
            "max_steps": 3,
            "edits": False,
            "reads": ["n/look.md"],
            "writes": ["n/build.md"],
            "post_checks": [{"path": "a.py"}],
        },
        "plan": {"blocking": True},
        "lint": {"command": "make format", "notes": "Hello.", "edits": False, "timeout": 5},
        "gate": {"evaluator_command": "make check", "max_reloops": 1, "timeout": 5},
        "join": {"strategy": "pick", "check_command": "true"},
    }
    variants = [edited(TANGLE, n, **{f: v}) for n in changes for f, v in changes[n].items()]
    variants.append(TANGLE.changed(models={"small": "mini:other"}))
    for target, condition in [("lint", "reloop"), ("build", "halt")]:
        moved = TANGLE.edges[-1].changed(target=target, condition=condition)
        variants.append(TANGLE.changed(edges=[*TANGLE.edges[:-1], moved]))
    assert len({behaviour(each) for each in [TANGLE, *variants]}) == len(variants) + 1


def test_a_default_is_the_same_as_writing_it_out():
    spelt = edited(SOLO, "build", prompt_template=PROMPTS["builder"], edits=True, model="repair")
    assert behaviour(spelt) == behaviour(SOLO.changed(models={"default": "repair"}))
    assert behaviour(spelt) != behaviour(SOLO)


def test_a_model_is_not_confused_with_the_text_of_its_settings():
    settings = {"command": "fix"}
    hashes = {
        behaviour(SOLO.changed(models={"default": m})) for m in (settings, json.dumps(settings))
    }
    assert len(hashes) == 2


@pytest.mark.parametrize(
    "reader",
    [
        agent("builder", prompt_template="Follow notes/a.md."),
        agent("builder", prompt_template="Follow a.md."),
        agent("builder", model="cmd:cat notes/*.txt"),
        {"_type": "FnNode", "command": "./apply.sh"},
    ],
)
def test_a_path_counts_where_something_may_depend_on_it(reader):
    def through(path):
        return workflow({"a": agent("researcher", writes=[path]), "b": reader | {"reads": [path]}})

    assert behaviour(through("notes/a.md")) != behaviour(through("notes/b.txt"))


@pytest.mark.parametrize(
    ("one", "other", "join", "counts"),
    [
        (agent("researcher", writes=["a"]), agent("strategist", writes=["b"]), {}, False),
        (agent("builder"), agent("strategist", writes=["b"]), {}, False),
        (agent("builder"), agent("refiner"), {}, True),
        (agent("builder"), agent("refiner"), {"strategy": "pick"}, True),
        (agent("researcher", writes=["a"]), agent("strategist", writes=["a"]), {}, True),
    ],
)
def test_the_order_of_branches_counts_only_where_they_compete(one, other, join, counts):
    orders = [{"one": one, "other": other}, {"other": other, "one": one}]
    assert len({behaviour(forked(o, agent("builder"), **join)) for o in orders}) == 1 + counts


def test_twin_branches_are_told_apart_by_who_reads_them():
    def wired(first, second, order):
        nodes = {
            "fork": {"_type": "ForkNode", "targets": order},
            **{name: agent("researcher", writes=[f"{name}.md"]) for name in order},
            "join": {"_type": "JoinNode", "sources": order},
            "build": agent("builder", reads=[first]),
            "refine": agent("refiner", reads=[second]),
        }
        return behaviour(workflow(nodes, "join build refine"))

    assert wired("p.md", "q.md", ["p", "q"]) == wired("p.md", "q.md", ["q", "p"])
    assert wired("p.md", "q.md", ["p", "q"]) != wired("p.md", "p.md", ["p", "q"])
