"""The evolve command and its flow, with real sandboxes and a real Prefect server."""

import json
import signal
from collections import Counter
from pathlib import Path

import httpx
import pytest
import yaml

import evoshard
from evoshard import Refused, WorkRemains
from evoshard.errors import Fault, TransientFault
from evoshard.suites.custom import CustomSuite
from tests.studies.scripted import SOLO, table
from tests.support import eventually, our_containers, run_plainly, start, write

pytestmark = pytest.mark.usefixtures("server")

EVALUATOR = """
import os, pathlib, random, time

def evaluate(workflow, instance_id, repeat):
    from evoshard.workflows.canonical import behaviour
    trial = f"{behaviour(workflow)} {instance_id} {repeat}"
    log = pathlib.Path(os.environ["CALLS"])
    if log.exists() and len(log.read_text().splitlines()) >= int(os.environ.get("HANG", 9999)):
        log.with_suffix(".hung").touch()
        time.sleep(600)
    with log.open("a") as file:
        print(trial, file=file)
    large = any(getattr(node, "model", "") == "large" for node in workflow.nodes.values())
    return random.Random(trial).random() < (0.95 if large else 0.1)
"""
ONLY_MODELS = {"weights": {"parameter": 1}, "prompts": False, "roles": []}


def study_file(**settings):
    SOLO.save(Path("solo.yaml"))
    return write("study.yaml", yaml.safe_dump({"seed_workflow": "solo.yaml"} | settings))


def scripted_study(agents, **settings):
    """The seed uses the first of the agents, and mutations choose among them."""
    seed = SOLO.changed(models=agents)
    seed.save(Path("agents.yaml"))
    fixed = {"seed_workflow": "agents.yaml", "models": list(agents), "mutations": ONLY_MODELS}
    return study_file(**fixed | {"designs": 0, "population": len(agents)} | settings)


def test_a_study_killed_in_a_batch_resumes_and_ends_as_an_unbroken_one(cli, monkeypatch):
    write("killed_evaluator.py", EVALUATOR)
    study = study_file(evaluator="killed_evaluator:evaluate", models=["small", "large"], workers=1)
    flags = [
        *("evolve", study, "--benchmark", "demo", "--budget", 140, "--seed", 3),
        *("--population", 4, "--holdout-fraction", 0.2),
    ]
    monkeypatch.setenv("CALLS", "unbroken.log")
    unbroken = cli(*flags, "--out", "unbroken")
    assert unbroken.code == 0
    assert "With 14 holdout tasks it can detect a true gain of about 59 points" in unbroken.err
    assert "generation 0: best" in unbroken.err and "32 of 140 rollouts" in unbroken.err
    assert "Verdict: improved" in unbroken.out and "model: small -> large" in unbroken.out

    monkeypatch.setenv("CALLS", "broken.log")
    process = start(*flags, "--out", "broken", HANG="59", PYTHONHASHSEED="7")
    eventually(Path("broken.hung").exists)
    process.send_signal(signal.SIGKILL)
    process.communicate()
    resumed = cli(*flags, "--out", "broken")
    assert resumed.code == 0 and "Resuming in generation 1" in resumed.err
    assert Path("broken.log").read_text() == Path("unbroken.log").read_text()
    assert resumed.out.replace("broken/", "unbroken/") == unbroken.out
    assert table("trials", "broken") == table("trials", "unbroken")

    assert cli(*flags, "--out", "broken").out == resumed.out
    assert Path("broken.log").read_text() == Path("unbroken.log").read_text()
    other = cli(*flags, "--out", "broken", "--target-score", 0.9)
    assert other.code == 2 and "target_score differs" in other.err


def test_each_stage_is_a_task_and_an_evaluator_that_fails_once_is_retried(server, monkeypatch):
    from tests.studies import scripted

    seen = Counter()

    def flaky(workflow, *trial):
        seen[key := (workflow.model_dump_json(), *trial)] += 1
        if seen[key] == 1 and trial[0].endswith("3"):
            raise TimeoutError
        return scripted.large_wins(workflow, *trial)

    monkeypatch.setattr(scripted, "evaluate", flaky)
    result = evoshard.evolve(study_file(**scripted.SETTINGS | {"budget": 100, "retry_delay": 0}))
    assert result.rollouts_spent == len(seen) and set(seen.values()) == {1, 2}

    def stages():
        query = {"flows": {"name": {"any_": ["evolve"]}}, "sort": "EXPECTED_START_TIME_DESC"}
        runs = httpx.post(f"{server}/task_runs/filter", json=query, trust_env=False).json()
        return {run["name"] for run in runs if run["state_type"] == "COMPLETED"}

    eventually(lambda: stages() >= {"seed", "evaluate", "select", "mutate", "audit"})


def test_hygiene_is_measured_and_a_fault_of_ours_stops_the_study_unscored(project, monkeypatch):
    checks = (
        "import unittest, calc\n"
        "class Checks(unittest.TestCase):\n"
        "    def test_add(self): assert calc.add(2, 3) == 5\n"
        "    def test_zero(self): assert calc.add(2, 0) == 2\n"
    )
    tasks = project.tasks("a", "b", test_command="python -m unittest check")
    write(project.path / "hidden/check.py", checks)
    agents = {
        "small": "cmd:true",
        "harmless": "cmd:echo '# later' >> calc.py",
        "harmful": "cmd:sed -i 's/a - b/a * b/' calc.py",
        "right": "cmd:sed -i 's/a - b/a + b/' calc.py",
    }
    study = scripted_study(agents, tasks=tasks, holdout_instances=["b"], budget=6, retry_delay=0)
    prepare, faults = CustomSuite.prepare, [Fault("The disk is full."), TransientFault("Away.")]

    def faulty(suite, instance, sandbox):
        if faults and instance.id == "a":
            raise faults.pop()
        prepare(suite, instance, sandbox)

    monkeypatch.setattr(CustomSuite, "prepare", faulty)
    with pytest.raises(WorkRemains, match=r"never a score.* 1 trial unfinished.*disk is full"):
        evoshard.evolve(study, out="study", workers=1)
    result = evoshard.evolve(study, out="study")
    models = {
        row["behaviour"]: json.loads(row["workflow"])["nodes"]["build"]["model"]
        for row in table("candidates")
    }
    measured = {models[r["behaviour"]]: (r["score"], r["hygiene"]) for r in table("trials")}
    assert measured == {"small": (0, 0), "harmless": (0, 1), "harmful": (0, 0), "right": (1, 1)}
    assert (result.rollouts_spent, result.holdout_score, result.seed_holdout_score) == (6, 1, 0)


def test_reflection_reads_failed_training_trials_and_its_prompt_wins(project, model, monkeypatch):
    monkeypatch.setenv("REFLECTION_KEY", key := "sk-test-0123456789abcdefghij")
    statements = [{"id": name, "statement": f"Task {name}: add() subtracts."} for name in "abc"]
    obeying = (
        "grep -q MEND \"$EVOSHARD_STATEMENT\" && sed -i 's/a - b/a + b/' calc.py; echo Did it."
    )
    model.script = ["<prompt>Find the operator and MEND it.</prompt>"]
    study = scripted_study(
        {"small": f"cmd:{obeying}"},
        tasks=project.tasks(*statements),
        holdout_instances=["c"],
        population=2,
        mutations=ONLY_MODELS | {"prompts": True},
        reflection_model={
            "model": "scripted",
            "api_base": f"{model.url}/v1",
            "api_key_env": "REFLECTION_KEY",
            "prices": {"input": 1, "output": 10},
        },
    )
    result = evoshard.evolve(study, out="study", budget=30, target_score=1, strategy="classic")
    assert result.mutations[-1].source == "reflection" and result.holdout_score == 1
    assert result.usd_spent == pytest.approx(0.002 * len(model.requests))
    read = json.dumps(model.requests)
    assert "Task a" in read and "Did it." in read and "Task c" not in read
    assert not any(key.encode() in each.read_bytes() for each in Path("study").rglob("*.*"))


def test_a_model_that_cannot_run_is_refused_before_any_rollout(project):
    study = scripted_study({"small": "cmd:true", "large": "python:nowhere:solve"}, budget=50)
    with pytest.raises(Refused, match="nowhere cannot be imported"):
        evoshard.evolve(study, tasks=project.tasks("a", "b"), out="study")
    assert not Path("study").exists()


def test_with_no_study_the_demo_runs_and_leaves_a_champion_that_run_takes(cli):
    from evoshard.suites.load import load_suite

    ids = sorted(load_suite("demo").instances)
    write("held.txt", "\n".join(ids[2:4]))
    done = cli(
        *("evolve", "--out", "study", "--budget", 12, "--population", 3),
        *("--training-instances", ",".join(ids[:2]), "--holdout-instances", "held.txt"),
    )
    assert done.code == 0 and "cannot detect any gain" in done.err
    result = json.loads(Path("study/result.json").read_text())
    again = run_plainly(tasks="demo", agent="study/best.yaml", ids="held.txt", out="again")
    assert again.resolve_rate == result["holdout_score"]


@pytest.mark.thorough
def test_a_short_study_on_rebuilt_tasks_in_docker(rebuilt, engine):
    rows = [json.loads(line) for line in rebuilt.read_text().splitlines()]
    training, holdout = (row for row in rows[:2])
    cases = "".join(
        f"git apply <<'END_OF_FIX' && exit\n{row['patch']}END_OF_FIX\n"
        for row in (training, holdout)
    )
    study = scripted_study(
        {"small": "cmd:true", "large": f"cmd:{cases}"},
        tasks=str(rebuilt),
        training_instances=[training["instance_id"]],
        holdout_instances=[holdout["instance_id"]],
        budget=4,
    )
    result = evoshard.evolve(study, out="study")
    assert (result.train_score, result.holdout_score, result.seed_holdout_score) == (1, 1, 0)
    assert (result.verdict, result.rollouts_spent) == ("inconclusive", 4)
    assert not our_containers(engine)


def test_a_demo_whose_folder_has_its_own_name_is_not_taken_for_that_folder(cli):
    write("demo/study.json", "{}")
    assert "cannot buy one generation" in cli("evolve", "demo", "--out", "new", "--budget", 1).err
    write("mine/study.json", "{}")
    assert "is a study's folder" in cli("evolve", "mine", "--out", "mine").err
