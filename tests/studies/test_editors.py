"""An agent as the editor of another's files, with real trials in local sandboxes."""

import json
from pathlib import Path

import pytest

from evoshard.agents.load import load_agent
from evoshard.errors import WorkRemains
from evoshard.studies.config import load_study
from evoshard.studies.opening import StudySetup
from evoshard.studies.seed_files import sandboxed_agent
from tests.studies.scripted import SOLO
from tests.support import FIXING, attempt, where, write, write_yaml

MENDS = f'echo "{FIXING}" >>steps.sh'


@pytest.fixture
def study(project):
    write("agent/steps.sh", "echo I have no idea; echo '# hm' >>calc.py\n")
    write("agent/frozen.txt", "As it was.\n")
    agent = {"type": "command", "command": 'bash "$EVOSHARD_FILES/steps.sh"', "files": "agent"}
    fixed = {
        "out": "study",
        "tasks": project.tasks("train-1", {"id": "held-1", "statement": "A sealed statement."}),
        "holdout_instances": ["held-1"],
        "agent": write_yaml("agent.yaml", agent),
        "evolve_files": ["*.sh"],
        "budget": 30,
    }

    def complete(editor, **settings):
        setup = StudySetup(load_study(None, fixed | {"editor": f"cmd:{editor}"} | settings))
        assert not any("statement" in each for each in setup.notices)
        with setup.working() as opened:
            return setup.finish(opened, opened.complete())

    complete.tasks = fixed["tasks"]
    return complete


def test_an_editor_works_on_a_copy_from_the_evidence_and_the_result_runs(study, monkeypatch):
    monkeypatch.setenv("SOME_KEY", "sk-0123456789abcdefghij")
    once, seen = Path("once").resolve(), Path("seen").resolve()
    result = study(
        f"""echo '{{"cost_usd": 0.25}}' >"$EVOSHARD_USAGE"
        [ -e {once} ] || {{ touch {once}; echo 'exit' >steps.sh; exit 3; }}
        cat "$EVOSHARD_STATEMENT" frozen.txt >{seen}; env >>{seen}
        {MENDS}; echo changed >frozen.txt; ln -s /etc/hostname link.sh; echo It never fixes add."""
    )
    assert (result.holdout_score, result.rejected, result.proposer_usd) == (1, {"crashed": 1}, 0.5)
    [made] = result.mutations
    assert (made.node, made.source) == ("steps.sh", "editor")
    assert made.detail == "It never fixes add. (Its edits of frozen.txt were dropped.)"
    told = seen.read_text()
    for part in ("add() subtracts.", "I have no idea", "+# hm", "AssertionError", "As it was."):
        assert part in told
    assert "1 left the target tests failing" in told and "the editor crashed" in told
    assert not any(each in told for each in ("held-1", "sealed", "sk-0123"))
    assert Path("agent/frozen.txt").read_text() == Path("study/best/frozen.txt").read_text()
    assert {each.name for each in Path("study/best").iterdir()} == {
        *("agent.yaml", "frozen.txt", "steps.sh")
    }
    assert attempt(study.tasks, "study/best", ids=["held-1"]).resolved
    best = (load_agent(each).identity for each in ("study/best.yaml", "study/best/agent.yaml"))
    assert next(best) == next(best)


def test_an_editors_work_is_kept_before_anything_is_made_of_it(study, monkeypatch):
    paid = Path("paid").resolve()
    with monkeypatch.context() as patch:
        patch.setattr("evoshard.studies.editors._apply", lambda *_: 1 / 0)
        with pytest.raises(Exception, match="ZeroDivisionError"):
            study(f"echo >>{paid}; {MENDS}")
    assert study(f"echo >>{paid}; {MENDS}").holdout_score == 1
    assert paid.read_text() == "\n"


@pytest.mark.thorough
def test_an_editor_that_always_crashes_stops_the_study_with_its_last_words(study):
    with pytest.raises(WorkRemains, match=r"editor made no edit in 5 tries.*Please log in"):
        study("echo Please log in; exit 1")
    result = study(MENDS)
    assert (result.holdout_score, result.proposals) == (1, 6)


@pytest.mark.thorough
def test_the_agent_runs_the_nodes_of_a_workflow_that_evolves_with_its_files(study):
    SOLO.changed(nodes={"build": SOLO.nodes["build"].changed(model="")}).save(Path("seed.yaml"))
    space = {"weights": {"parameter": 1}, "prompts": False, "roles": []}
    result = study(MENDS, seed_workflow="seed.yaml", mutations=space, designs=0, target_score=1)
    assert (result.genome, result.holdout_score) == ("both", 1)
    assert json.loads(Path("study/result.json").read_text())["changed_files"] == ["steps.sh"]
    assert attempt(study.tasks, "study/best.yaml", ids=["held-1"]).resolved


@pytest.mark.parametrize(
    ("given", "on_host"),
    [
        ("claude-code", False),
        ({"type": "codex"}, False),
        ({"type": "codex", "where": "host"}, True),
    ],
)
def test_a_preset_runs_on_the_host_only_if_the_user_says_so(given, on_host):
    assert sandboxed_agent(given, Path(), "editor").on_host == on_host


@pytest.mark.thorough
def test_in_docker_neither_the_editor_nor_validate_reaches_this_machine(study, rebuilt):
    here = Path("agent").resolve()
    result = study(
        f"[ ! -e {here} ] && {MENDS}",
        validate=f"[ ! -e {here} ] && bash -n steps.sh && [ $(ls /sys/class/net) = lo ]",
        target_score=1,
        **where("docker"),
    )
    assert (result.holdout_score, result.rejected) == (1, {})
