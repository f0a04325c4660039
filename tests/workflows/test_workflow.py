import json
from pathlib import Path

import pytest
from pydantic import ValidationError

from evoshard import Refused, Workflow
from evoshard.agents.load import load_agent
from evoshard.data import SEED_WORKFLOW
from evoshard.workflows.graph import forks_with_competing_edits
from evoshard.workflows.nodes import AgentNode
from evoshard.workflows.validation import problems
from tests.support import write

EVERY_NODE = {"reads": [], "writes": [], "blocking": True}
AGENT = {"model": "", "prompt_template": "", "tools": [], "timeout": None, "max_iterations": 1}


def foreign():
    """A workflow with every kind of node, as remote-factory writes it."""
    check = {"path": "a.md", "must_exist": True, "min_size": 5, "must_contain": ["cause"]}
    gate = {"evaluator_type": "fn", "evaluator_role": None, "evaluator_command": "make test"}
    nodes = {
        "fork": {"_type": "ForkNode", "targets": ["a", "b"]},
        "a": {"_type": "AgentNode", **AGENT, "role": "researcher", "writes": ["a.md"]},
        "b": {"_type": "FnNode", "command": "ls", "callable_name": None, "notes": "é"},
        "join": {"_type": "JoinNode", "sources": ["a", "b"]},
        "build": {"_type": "AgentNode", **AGENT, "role": "builder", "reads": ["a.md"]},
        "gate": {"_type": "GateNode", **gate, "gate_prompt": "1.10"},
    }
    nodes["a"] |= {"post_checks": [check], "timeout": 600}
    nodes["build"]["post_checks"] = []
    links = [("fork", "join", None), ("join", "build", None), ("build", "gate", None)]
    return {
        "name": "theirs",
        "nodes": {name: {"id": name, **EVERY_NODE, **node} for name, node in nodes.items()},
        "edges": [
            {"source": source, "target": target, "condition": condition}
            for source, target, condition in [*links, ("gate", "build", "reloop")]
        ],
        "start_node": "fork",
        "terminal": True,
    }


def test_remote_factorys_json_comes_back_unchanged():
    workflow = Workflow.load(write("w.JSON", json.dumps(foreign(), indent="\t")))
    assert json.dumps(workflow.to_dict(), sort_keys=True) == json.dumps(foreign(), sort_keys=True)
    assert problems(workflow) == []
    assert load_agent("w.JSON", "repair").identity.name == "theirs (repair)"


def test_our_own_fields_survive_a_dict_and_a_file():
    values = foreign() | {"models": {"m": {"type": "mini", "parameters": {"top_p": 0.5, "s": "1"}}}}
    values["nodes"]["join"] |= {"strategy": "pick", "check_command": "true"}
    values["nodes"]["build"] |= {"max_steps": 9, "edits": True, "timeout": 0.5}
    workflow = Workflow.from_dict(values)
    assert workflow.to_dict() == values
    workflow.save(Path("w.yaml"))
    assert Workflow.load(Path("w.yaml")) == workflow


def test_the_seed_is_researcher_builder_health_checker_gate():
    seed = Workflow.load(SEED_WORKFLOW)
    assert (list(seed.nodes), problems(seed)) == (
        ["researcher", "builder", "health_checker", "gate"],
        [],
    )


def test_models_are_strict():
    with pytest.raises(ValidationError):
        AgentNode(id="a", role="builder", max_iterations="2")


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ({"_type": "SelectionNode"}, "build is a SelectionNode, which evoshard does not run"),
        ({"_type": "agentnode"}, "did you mean AgentNode"),
        ({"promt_template": "x"}, r"nodes.build.promt_template .*did you mean prompt_template"),
        ({"timeout": -1}, "nodes.build.timeout is -1"),
        ({"writes": ["../x"]}, "not a file in the work folder"),
    ],
)
def test_a_malformed_node_is_refused_by_name(change, told):
    values = foreign()
    values["nodes"]["build"] |= change
    with pytest.raises(Refused, match=told):
        Workflow.from_dict(values)


def test_a_huge_graph_is_refused():
    with pytest.raises(Refused, match="limit is 200 nodes"):
        Workflow.from_dict(foreign() | {"nodes": {f"n{n}": {} for n in range(201)}})


def test_a_newer_format_is_refused():
    with pytest.raises(Refused, match="Upgrade evoshard"):
        Workflow.from_dict(foreign() | {"format_version": 99})


@pytest.mark.parametrize(
    ("nodes", "edges", "told"),
    [
        ({"lost": {"command": "ls"}}, [], "lost: unreachable from fork"),
        ({}, [("gate", "build", "proceed")], "build -> gate -> build is a cycle with no gate"),
        ({"build": {"reads": ["b.md"]}}, [], "reads b.md, which nothing writes before it"),
        ({"b": {"reads": ["a.md"]}}, [], "b reads a.md, which nothing writes before it"),
        ({"join": {"sources": ["a"]}}, [], "the fork fork is unmatched"),
        ({"fork": {"targets": ["a"]}}, [], "two or more"),
        ({"join": {"sources": ["a"]}}, [("b", "join", None)], "its sources are a"),
        ({"build": {"edits": False}, "b": {"edits": False}}, [], "no node edits code"),
        ({}, [("gate", "biuld", "halt")], "biuld, which is not a node (did you mean build?)"),
        ({}, [("build", "fork", "reloop")], "build has a reloop edge, but is not a gate"),
        ({"x": {"command": "ls"}}, [("build", "x", None)], "build leads on to gate, x"),
        ({"gate": {"evaluator_type": "user"}}, [], "waits for a person"),
        ({"gate": {"model": "m"}}, [], "is for agent gates"),
        ({"build": {"role": "biulder"}}, [], "did you mean builder"),
        ({"build": {"blocking": False}}, [], "build edits code, so it has to be blocking"),
        ({"b": {"command": ""}}, [], "either a command or a callable_name"),
        ({"b": {"id": "c"}}, [], "the node under b has the id c"),
    ],
)
def test_validation_names_what_is_wrong(nodes, edges, told):
    values = foreign()
    for name, fields in nodes.items():
        values["nodes"][name] = values["nodes"].get(name, {}) | fields
    values["edges"] += [{"source": s, "target": t, "condition": c} for s, t, c in edges]
    assert told in "\n".join(problems(Workflow.from_dict(values)))


def test_a_loop_may_not_lead_into_a_branch():
    values = foreign()
    values["edges"][-1]["target"] = "a"
    assert "gate -> a crosses into or out of" in problems(Workflow.from_dict(values))[0]
    values["edges"][-1]["target"] = "fork"
    assert problems(Workflow.from_dict(values)) == []


def test_a_node_that_only_a_reloop_leads_to_is_part_of_its_branch():
    builder = {"_type": "AgentNode", "role": "builder"}
    nodes = {
        "fork": {"_type": "ForkNode", "targets": ["gate", "build"]},
        "gate": {"_type": "GateNode"},
        "mend": builder,
        "build": builder,
        "join": {"_type": "JoinNode", "sources": ["gate", "build"]},
    }
    edges = [
        {"source": "gate", "target": "mend", "condition": "reloop"},
        {"source": "mend", "target": "gate"},
    ]
    both = Workflow.from_dict({"name": "w", "start_node": "fork", "nodes": nodes, "edges": edges})
    assert problems(both) == []
    assert forks_with_competing_edits(both) == ["fork"]
