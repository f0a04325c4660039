"""What a mistake in a file of settings is told as."""

import pytest

from evoshard import Refused, Workflow
from evoshard.studies.config import load_study
from tests.support import write

NODE = "name: a\nstart_node: a\nnodes:\n  a: "


def study(path):
    return load_study(path, {"out": "o", "tasks": "demo"})


@pytest.mark.parametrize(
    ("reader", "text", "told"),
    [
        (study, "budgte: 5", "budgte is not a setting (did you mean budget?)"),
        (study, "budget: {rolouts: 5}", "budget.rolouts is not a setting (did you mean rollouts?)"),
        (study, "budget: 5\nweights: {gain: 1}", "weights.gain is not a setting. Correct"),
        (study, "budget: 5\nstrategy: clasic", "strategy is 'clasic' (did you mean classic?)"),
        (study, "budget: 5\nplateau: [1]", "plateau is a list. Write it as `name: value`"),
        (study, "budget: 5\nreflection_model: [a]", "reflection_model is a list."),
        (
            study,
            "budget: 5\nmutations: {weights: {insrt: 1}}",
            "mutations.weights.insrt is 'insrt' (did you mean insert?)",
        ),
        (
            Workflow.load,
            NODE + "{_type: AgentNode, rol: builder}",
            "nodes.a.rol is not a setting (did you mean role?)",
        ),
        (Workflow.load, NODE + "{type: GateNode}", "a has type (did you mean _type?)"),
        (Workflow.load, NODE + "{_type: AgentNode, role: }", "nodes.a.role is empty."),
    ],
)
def test_one_mistake_is_told_once_by_its_keys(reader, text, told):
    with pytest.raises(Refused) as refusal:
        reader(write("f.yaml", text))
    [problem] = refusal.value.problems
    assert problem.startswith(f"f.yaml: {told}")


def test_a_workflow_keeps_the_spelling_of_what_reaches_a_command_line():
    text = NODE + "{command: x}\nmodels:\n  m: {arguments: [3.10, off, 7], max_cost: 0.50}"
    workflow = Workflow.load(path := write("w.yaml", text))
    assert workflow.models["m"] == {"arguments": ["3.10", "off", 7], "max_cost": 0.5}
    workflow.save(path)
    assert Workflow.load(path) == workflow
