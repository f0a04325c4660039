"""A study on disk: its input, its files and resuming it."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from evoshard.errors import Fault, Refused, WorkRemains
from evoshard.search.models import Outcome, Request
from evoshard.search.proposal import Proposal
from evoshard.store import leases
from evoshard.studies.config import load_study
from evoshard.studies.folder import StudyFolder
from evoshard.studies.opening import StudySetup
from evoshard.workflows.canonical import behaviour
from evoshard.workflows.workflow import Workflow
from tests.studies import scripted
from tests.studies.scripted import HOLDOUT, SOLO, Script, large_wins, on_disk, table, timeless
from tests.support import eventually, write, write_yaml


@pytest.fixture
def use(monkeypatch):
    def install(function):
        monkeypatch.setattr(scripted, "evaluate", script := Script(function))
        return script

    return install


def test_the_files_agree_with_each_other_and_with_the_calls(use):
    script = use(large_wins)
    result = on_disk(budget=200, holdout_each_generation=True)
    trials, candidates, generations = map(table, ("trials", "candidates", "generations"))
    assert sorted(script.calls) == sorted(
        (row["behaviour"], row["instance_id"], row["repeat"]) for row in trials
    )
    stored = json.loads(Path("study/result.json").read_text())
    assert stored["rollouts_spent"] == len(trials) and stored["format_version"] == 2
    audited = [r for r in trials if r["split"] == "holdout" and r["behaviour"] == result.champion]
    assert sum(row["score"] for row in audited) / len(HOLDOUT) == stored["holdout_score"]
    assert Path("study", audited[0]["path"], "outcome.json").exists()
    assert behaviour(Workflow.load(Path("study/best.yaml"))) == generations[-1]["champion"]
    assert generations[-1]["champion"] == result.champion
    assert generations[-1]["holdout_score"] == result.holdout_score
    assert {row["parent"] for row in candidates} <= {None, *(r["behaviour"] for r in candidates)}
    assert sum(row["rollouts"] for row in candidates) == generations[-1]["training_rollouts"]


@pytest.mark.parametrize(
    "settings",
    [
        {"budget": 150},
        {"budget": "15usd", "holdout_each_generation": True},
        {"budget": 150, "strategy": "classic", "subset": "informative"},
    ],
)
def test_a_study_broken_off_again_and_again_pays_once_and_ends_as_an_unbroken_one(use, settings):
    def priced(*trial):
        return Outcome(score=large_wins(*trial), cost_usd=0.1, hygiene=0.5)

    unbroken = use(priced)
    expected = on_disk(out="unbroken", workers=1, **settings)

    def failing(*trial):
        if len(script.calls) >= limit:
            raise ConnectionError("the line is down")
        return priced(*trial)

    script = use(failing)
    for limit in range(0, len(unbroken.calls), 19):  # noqa: B007
        with pytest.raises(Fault, match=r"the line is down.*never a score"):
            on_disk(workers=1, retry_delay=0, **settings)
    shutil.move("study", "moved")
    limit = 1000
    assert timeless(on_disk(out="moved", **settings)) == timeless(expected)
    assert sorted(script.calls) == sorted(unbroken.calls)
    for name in ("trials", "candidates", "generations"):
        assert table(name, "moved") == table(name, "unbroken")


def test_a_damaged_checkpoint_is_named_and_can_be_replayed_for_nothing(use):
    expected = on_disk(budget=100)
    write("study/state.json", '{"search":')
    with pytest.raises(Refused, match=r"state\.json is damaged.*Delete it"):
        on_disk(budget=100)
    Path("study/state.json").unlink()
    script = use(large_wins)
    assert timeless(on_disk(budget=100)) == timeless(expected)
    assert not script.calls


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ({"population": 5}, "population differs: it was 6, and is 5"),
        ({"weights": {"cost": 0.3}}, "weights.cost differs"),
        ({"holdout_instances": HOLDOUT[1:]}, "only one of the two has held-0"),
        ({"model": "other"}, "the seed workflow differs"),
        ({"budget": 500}, "its holdout serves only one audit"),
    ],
)
def test_another_study_in_the_same_folder_is_refused_by_its_difference(change, told):
    default = SOLO.changed(nodes={"build": SOLO.nodes["build"].changed(model="")})
    default.save(Path("default.yaml"))
    settings = {"budget": 72, "seed_workflow": "default.yaml", "model": "small"}
    on_disk(**settings)
    with pytest.raises(Refused, match=told):
        on_disk(**settings | change)


def test_a_budget_that_was_too_low_can_be_raised(use):
    script = use(lambda *trial: {"score": large_wins(*trial), "cost_usd": 1})
    with pytest.raises(Refused, match="Raise it"):
        on_disk(budget="10usd")
    assert on_disk(budget="90usd").usd_spent == len(script.calls) <= 90


@pytest.mark.parametrize(
    ("settings", "told"),
    [
        (
            {"budget": 71},
            r"one generation .*: 48\) and the audit .*: 24\). Raise it to 72",
        ),
        ({"holdout_instances": ["train-3", "x"]}, "overlap in train-3"),
        ({"scheduler": "tcp://127.0.0.1:1"}, "not on a scheduler"),
        ({"repeats": 3}, "Use audit_repeats"),
        ({"memory": "lots"}, "not a size"),
        ({"training_instances": ["x" * 300]}, "at most 200 characters"),
        ({"training_instances": "~nobody/IDS.TXT"}, "IDS.TXT does not exist"),
        ({"seed_workflow": "~nobody/a.yaml"}, "a.yaml does not exist"),
        ({"out": "x" * 300}, "cannot be written"),
        ({"budget": {}}, "there is no cap"),
        ({"budget": "lots"}, "not a budget"),
        ({"populaton": 3}, "did you mean population"),
        ({"frozen": ["biuld"]}, "did you mean build"),
        ({"mandatory": ["researcher"]}, "researcher is mandatory"),
        ({"subset": "informativ"}, "did you mean informative"),
        ({"evaluator": "nowhere:evaluate"}, "nowhere cannot be imported"),
        ({"evaluator": "math:sqrt"}, "cannot take"),
        ({"proposer": "math:sqrt"}, "The proposer math:sqrt cannot be used"),
        ({"tasks": "demo"}, "training_instances has 20 ids not in demo"),
        ({"holdout_instances": None}, "tasks is missing"),
        ({"out": "solo.yaml"}, "is not a study's folder"),
    ],
)
def test_bad_input_is_refused_before_anything_is_spent_or_written(use, settings, told):
    script = use(large_wins)
    with pytest.raises(Refused, match=told):
        on_disk(**settings)
    assert not script.calls and not Path("study").exists()


@pytest.mark.parametrize("given", [None, "0.5", 1.5, float("nan"), {"scroe": 1}])
def test_what_is_not_a_score_is_refused_and_never_kept(use, given):
    use(lambda *_: given)
    with pytest.raises(Refused, match=r"The evaluator .*, on train-\d+, returned"):
        on_disk()
    assert not list(Path("study").rglob("outcome.json"))


@pytest.mark.parametrize(
    "given", [np.True_, np.float32(1), {"score": 1}, Outcome(score=1), SimpleNamespace(score=1)]
)
def test_a_score_may_be_a_number_or_part_of_a_full_result(use, given):
    use(lambda *_: given)
    tiny = {"training_instances": ["a"], "holdout_instances": ["b"], "population": 2, "budget": 4}
    assert on_disk(**tiny).holdout_score == 1


@pytest.mark.parametrize(
    ("part", "function", "told"),
    [
        ("subset", lambda *_: None, "chose None"),
        ("subset", lambda *_: [0, 0], r"chose \[0, 0\]"),
        ("subset", lambda *_: 1 / 0, r"raised ZeroDivisionError.*test_folder\.py, line"),
        ("proposer", lambda *_: 1 / 0, "cannot be used: ZeroDivisionError"),
        ("proposer", lambda *_: SimpleNamespace(propose=lambda *_: SOLO), "returned Workflow"),
        (
            "proposer",
            lambda *_: SimpleNamespace(propose=lambda *_: Proposal(None, (), -1)),
            "0 or more",
        ),
        ("proposer", lambda *_: SimpleNamespace(propose=lambda *_: 1 / 0), "raised ZeroDivision"),
    ],
)
def test_a_mistake_in_a_part_of_the_user_is_named(monkeypatch, part, function, told):
    monkeypatch.setattr(scripted, "own", function, raising=False)
    with pytest.raises(Refused, match=f"The {part} .*:own .*{told}"):
        on_disk(**{part: f"{scripted.__name__}:own"})


def test_no_secret_in_an_evaluators_result_is_stored(use, monkeypatch):
    monkeypatch.setenv("SOME_KEY", key := "sk-0123456789abcdefghij")
    run = {"node": "build", "outcome": "crashed", "seconds": 1, "detail": key}
    use(lambda *_: {"score": 0, "feedback": key, "flags": [key], "nodes": [run]})
    on_disk(training_instances=["a"], holdout_instances=["b"], population=2, budget=4)
    stored = "".join(each.read_text() for each in Path("study").rglob("*.json"))
    assert "[SOME_KEY]" in stored and key not in stored


def test_a_finished_study_takes_no_more_budget_though_its_checkpoint_is_gone():
    tiny = {"training_instances": ["a"], "holdout_instances": ["b"], "population": 2}
    on_disk(budget=4, **tiny)
    Path("study/state.json").unlink()
    with pytest.raises(Refused, match="only one audit"):
        on_disk(budget=40, **tiny)


def test_a_folder_named_like_our_demo_and_a_file_with_a_space_are_paths():
    write("demo/tasks.yaml", "")
    write("my ids.txt", "a\nb\n")
    flags = {"tasks": "./demo", "training_instances": "my ids.txt", "budget": 9, "out": "o"}
    # The flow is given the settings, and loads them again.
    config = load_study(None, load_study(None, flags).model_dump(mode="json"))
    assert (config.tasks, config.training_instances) == ("./demo", ("a", "b"))


def test_two_processes_cannot_work_on_one_study():
    on_disk(budget=72)
    with StudyFolder(Path("study")).lock.lock(), pytest.raises(Refused, match="Another process"):
        on_disk(budget=72)


def test_a_file_brings_its_own_paths_and_modules_and_flags_win_over_it(project):
    tasks = Path(project.tasks(*"abcdefghij"))
    SOLO.save(tasks / "solo.yaml")
    write(tasks / "held.txt", "a\nb\n")
    write(
        tasks / "own_parts.py",
        "from evoshard.search.proposer import RandomProposer\n"
        "def score(workflow, instance_id, repeat): return len(workflow.nodes) > 1\n"
        "def last(worth, size, rng): return [len(worth) - 1]\n"
        "def blind(seed, space, limits, ask): return RandomProposer(seed, space, limits)\n",
    )
    study = write(
        tasks / "study.yaml",
        "tasks: tasks.yaml\nseed_workflow: solo.yaml\nholdout_instances: held.txt\n"
        "budget: {rollouts: 9, hours: 1}\npopulation: 9\nevaluator: own_parts:score\n"
        "subset: own_parts:last\nproposer: own_parts:blind\n",
    )
    setup = StudySetup(load_study(study, {"out": "study", "population": 3, "budget": "40"}))
    assert setup.config.training_instances == tuple("cdefghij")
    assert setup.config.budget.caps == {"rollouts": 40, "hours": 1}
    assert "cannot detect any gain" in setup.notices[0]
    with setup.working() as opened:
        setup.finish(opened, opened.complete())
    assert len({row["instance_id"] for row in table("trials")} - {"a", "b"}) == 1


def test_a_mistake_is_placed_in_the_file_only_if_it_was_made_there():
    study = write("study.yaml", "tasks: demo\nbudget: 100\ndesigns: -1\n")
    with pytest.raises(Refused) as refusal:
        load_study(study, {"out": "study", "target_score": 80})
    assert [each.split(" is ")[0] for each in refusal.value.problems] == [
        "study.yaml: designs",
        "target_score",
    ]


def test_a_holdout_fraction_splits_the_tasks_by_the_random_seed():
    def split(seed):
        settings = {"tasks": "demo", "holdout_fraction": 0.25, "random_seed": seed, "budget": 100}
        evaluator = {"evaluator": scripted.SETTINGS["evaluator"], "out": f"study-{seed}"}
        config = StudySetup(load_study(None, settings | evaluator)).config
        return set(config.training_instances), set(config.holdout_instances)

    training, holdout = split(0)
    assert (len(training), len(holdout), len(training | holdout)) == (54, 18, 72)
    assert split(0)[1] == holdout != split(1)[1]


def test_a_study_whose_lock_was_taken_over_calls_its_evaluator_no_more(
    use, bucket, s3, monkeypatch
):
    monkeypatch.setattr(leases, "LEASE_SECONDS", 1.5)
    folder = StudyFolder(f"{bucket}/study")

    def cut_off(workflow, instance_id, repeat):
        [key] = s3.keys(f"{folder.path}/.heartbeats")
        revoked = leases.Heartbeat(machine=None, pid=0, revoked=True).dump()
        s3.client.put_object(Bucket=folder.path.bucket, Key=key, Body=revoked)
        eventually(lambda: any(each.lost for each in leases._holders))
        return 1

    script = use(cut_off)
    with pytest.raises(WorkRemains, match="Another process took over"):
        on_disk(out=folder.path, workers=1)
    [paid] = script.calls
    assert folder.files_of(Request(*paid)).outcome.exists()


@pytest.mark.parametrize(
    ("written", "flag"),
    [
        ({"holdout_newest": True, "holdout_fraction": 0.5}, {"holdout_instances": ("a",)}),
        ({"holdout_instances": ["a"]}, {"holdout_newest": True}),
        ({"holdout_instances": ["a"]}, {"holdout_fraction": 0.5}),
    ],
)
def test_a_flag_for_the_holdout_takes_the_place_of_the_files_way(written, flag):
    study = write_yaml("study.yaml", {"tasks": "demo", "budget": 99, "out": "study", **written})
    ways = {"holdout_instances", "holdout_fraction", "holdout_newest"}
    assert load_study(Path(study), flag).model_dump(include=ways, exclude_defaults=True) == flag
