"""Studies of an agent's files, with a scripted reflection model and a function as the evaluator."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from evoshard.errors import Refused, WorkRemains
from evoshard.search.models import Outcome
from evoshard.search.proposal import Reply
from evoshard.studies import opening
from evoshard.studies.config import load_study
from evoshard.studies.opening import StudySetup
from tests.studies.scripted import (
    HOLDOUT,
    SOLO,
    TRAINING,
    is_large,
    notices,
    on_disk,
    table,
    timeless,
)
from tests.support import write, write_yaml

TOPICS = ["dates", "paths", "unicode", "floats"]
SETTINGS = {
    "out": "study",
    "agent": "agent.yaml",
    "evolve_files": ["AGENTS.md", "skills/*.md"],
    "reflection_model": "scripted",
    "evaluator": f"{__name__}:evaluate",
    "training_instances": TRAINING,
    "holdout_instances": HOLDOUT,
    "budget": 300,
    "workers": 1,
    "retry_delay": 0,
}


def needs_its_rule(files, instance_id, repeat):
    topic = TOPICS[int(instance_id.split("-")[1]) % len(TOPICS)]
    passed = f"Mind {topic}." in "".join(files.values())
    feedback = "" if passed else f"It tripped over {topic}."
    return Outcome(score=float(passed), feedback=feedback, cause="tripped" * (not passed))


evaluate = needs_its_rule


def shown(prompt):
    return dict(re.findall(r'<agent-file path="(.*?)">\n(.*?)</agent-file>', prompt, re.S))


def written(files, reason="Because."):
    blocks = (f'<agent-file path="{path}">\n{text}</agent-file>' for path, text in files.items())
    return f"<reason>{reason}</reason>" + "".join(blocks)


def adds_a_rule(prompt):
    topic = re.search(r"tripped over (\w+)", prompt)[1]
    rules = shown(prompt)["AGENTS.md"] + f"Mind {topic}.\n"
    return written({"AGENTS.md": rules}, f"It forgets {topic}.")


class Model:
    """Answers by `script`, at a dollar a call."""

    def __init__(self):
        self.script, self.prompts = adds_a_rule, []

    def __call__(self, prompt):
        text = self.script(prompt)
        self.prompts.append(prompt)
        return Reply(text, 1.0)

    def first(self, *replies):
        left = list(replies)
        self.script = lambda prompt: left.pop(0) if left else adds_a_rule(prompt)


@pytest.fixture(autouse=True)
def reflector(monkeypatch):
    write("agent/AGENTS.md", "Be careful.\n")
    write("agent/skills/git.md", "Use git.\n")
    write("agent/run.sh", "true\n").chmod(0o755)
    write_yaml("agent.yaml", {"type": "command", "command": "true", "files": "agent"})
    monkeypatch.setattr(opening, "reflection_model", lambda config: model)
    return (model := Model())


@pytest.fixture
def judge(monkeypatch):
    return lambda function: monkeypatch.setitem(globals(), "evaluate", function)


def study(**settings):
    setup = StudySetup(load_study(None, SETTINGS | settings))
    with setup.working() as opened:
        return setup.finish(opened, opened.complete())


def contents(folder):
    files = (each for each in Path(folder).rglob("*") if each.is_file())
    return {str(each.relative_to(folder)): each.read_bytes() for each in files}


def test_a_study_leaves_the_best_files_and_their_diff_and_the_folder_as_it_was(reflector):
    before = contents("agent")
    result = study()
    assert (result.verdict, result.holdout_score, result.seed_holdout_score) == ("improved", 1, 0)
    assert (result.genome, result.changed_files) == ("files", ("AGENTS.md",))
    assert {each.detail for each in result.mutations} <= {f"It forgets {t}." for t in TOPICS}
    assert (result.stop_reason, result.proposals) == ("exhausted", len(reflector.prompts))
    assert contents("agent") == before
    subprocess.run(["git", "apply", "../study/best.diff"], cwd="agent", check=True)
    best = contents("study/best")
    assert best.pop("agent.yaml") and best == contents("agent")
    assert Path("study/best/run.sh").stat().st_mode & 0o100
    edits = [row for row in table("candidates") if row["origin"] == "mutant"]
    assert all("+Mind" in row["diff"] and row["effect"] > 0 for row in edits)
    assert len(table("trials")) == result.rollouts_spent


def test_the_proposer_reads_training_trials_and_past_edits_but_nothing_of_the_holdout(
    reflector, judge
):
    def gossiping(*trial):
        own = needs_its_rule(*trial)
        return own.model_copy(update={"feedback": f"{own.feedback} See held-3."})

    judge(gossiping)
    reflector.first(written({"AGENTS.md": "Hurry.\n"}, "Speed."))
    study(holdout_each_generation=True)
    assert not any("held-" in each for each in reflector.prompts)
    assert "It passed 0 of 8 trials" in reflector.prompts[0]
    assert "- 8 tripped" in reflector.prompts[0]
    last = reflector.prompts[-1]
    assert '<trial result="failed">' in last and '<trial result="passed">' in last
    assert re.search(r"Speed\.(?s:.*?)\+Hurry\.\s+Effect: better on 0 and worse on 0", last)
    assert re.search(r"It forgets(?s:.*?)Effect: better on [1-9].* It is in the current", last)


def test_an_edit_outside_is_dropped_and_the_rest_of_it_is_kept(reflector):
    rules = "".join(f"Mind {each}.\n" for each in TOPICS)
    reflector.first(written({"skills/new.md": rules, "run.sh": "evil\n", "../out.md": "evil\n"}))
    result = study()
    assert result.changed_files == ("skills/new.md",)
    assert "edits of ../out.md, run.sh were dropped" in result.mutations[0].detail
    assert b"evil" not in b"".join(contents("study/best").values())
    assert not list(Path().rglob("out.md"))


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ("I cannot help.", "crashed"),
        (written({"AGENTS.md": "See skills/a.md\n", "skills/a.md": "Mind da"})[:-13], "crashed"),
        (written({"AGENTS.md": "Be careful.\n"}), "no_change"),
        (written({"run.sh": "false\n"}), "no_change"),
        (written({"AGENTS.md": "x" * 2000}), "too_large"),
        (written({f"skills/{n}.md": "x" * 900 for n in range(4)}), "too_large"),
        (written({"AGENTS.md": "a\0b"}), "invalid"),
        (written({"AGENTS.md": "Mind dates. Mind paths. In train-12, return 5.\n"}), "flagged"),
        (written({"AGENTS.md": "Mind dates. Mind paths. In held-11, return 5.\n"}), "flagged"),
    ],
    ids=lambda given: given[-12:],
)
def test_a_bad_proposal_costs_itself_and_no_rollout(reflector, reply, cause, caplog):
    reflector.first(reply)
    result = study(max_file_bytes=1000, max_total_bytes=3000)
    assert (result.rejected, result.verdict) == ({cause: 1}, "improved")
    assert [row["cause"] for row in table("rejected")] == [cause]
    assert all("+Mind" in (row["diff"] or "+Mind") for row in table("candidates")[:2])
    assert any(each.startswith("Proposal 0 ") for each in notices(caplog))
    assert not any("return 5" in each for each in reflector.prompts)


def test_validate_rejects_a_child_and_tells_the_proposer_why(reflector):
    reflector.first(written({"AGENTS.md": "BROKEN\n"}))
    result = study(validate="./run.sh && ! grep -H BROKEN AGENTS.md", target_score=0.2)
    assert result.rejected == {"invalid": 1}
    assert "exited with status 1: AGENTS.md:BROKEN" in reflector.prompts[1]


def test_equal_content_is_one_candidate_and_a_model_with_one_idea_ends_the_search(reflector):
    reflector.script = lambda prompt: written({"AGENTS.md": "Hurry.\n"})
    result = study()
    assert (result.candidates, result.stop_reason, result.proposals) == (2, "proposer", 11)
    assert sum(result.rejected.values()) == 10 and result.rollouts_spent < 150


def test_a_proposer_that_never_works_stops_the_study_and_can_be_replaced(reflector):
    reflector.script = lambda prompt: "Out of order."
    with pytest.raises(WorkRemains, match=r"no edit in 5 tries.*Out of order"):
        study()
    assert not json.loads(Path("study/state.json").read_text())["holdout"]
    reflector.script = adds_a_rule
    assert study(reflection_model="another").verdict == "improved"
    with pytest.raises(Refused, match="reflection_model differs"):
        study()


def test_a_proposer_that_finds_nothing_to_change_is_shown_more_tasks_once(reflector):
    reflector.script = lambda prompt: written(shown(prompt))
    with pytest.raises(WorkRemains, match="changed nothing"):
        study()
    tasks = [re.search(r"on (\d+) tasks", each)[1] for each in reflector.prompts]
    assert tasks == ["8"] * 5 + ["20"] * 5


@pytest.mark.parametrize("budget", [{"rollouts": 80}, {"usd": 9}])
def test_proposals_count_against_the_budget(reflector, judge, budget):
    judge(lambda *trial: needs_its_rule(*trial).model_copy(update={"cost_usd": 0.05}))
    reflector.script = lambda p: written({"AGENTS.md": f"Idea {len(reflector.prompts)}.\n"})
    result = study(budget=budget)
    assert result.proposer_usd == result.proposals == len(reflector.prompts) > 2
    assert result.usd_spent == pytest.approx(0.05 * result.rollouts_spent + result.proposals)
    assert result.usd_spent <= budget.get("usd", 99) and result.pairs == len(HOLDOUT)
    assert result.rollouts_spent + result.proposals <= budget.get("rollouts", 999)


def test_a_study_that_dies_at_any_checkpoint_pays_for_nothing_twice(reflector, judge, monkeypatch):
    def noting(files, *trial):
        trials.append((str(files), *trial))
        return needs_its_rule(files, *trial)

    def dying(folder, state):
        if (now := state.model_dump_json(exclude={"ledger"})) not in seen:
            seen.add(now)
            raise KeyboardInterrupt
        save(folder, state)

    trials, seen, save = [], set(), opening.StudyFolder.checkpoint
    judge(noting)
    expected = study(out="unbroken")
    paid = sorted(trials), list(reflector.prompts)
    trials.clear(), reflector.prompts.clear()
    monkeypatch.setattr(opening.StudyFolder, "checkpoint", dying)
    while not Path("study/result.json").exists():
        try:
            result = study()
        except KeyboardInterrupt:
            continue
    assert len(seen) > 10 and timeless(result) == timeless(expected)
    assert (sorted(trials), reflector.prompts) == paid


def test_two_lineages_that_win_on_different_tasks_are_merged(reflector):
    ideas = [{"AGENTS.md": f"Be careful.\nMind {each}.\n"} for each in TOPICS[:2]]
    reflector.script = lambda prompt: written(ideas.pop()) if ideas else "No more."
    result = study(strategy="classic", population=2)
    [merge] = [row for row in table("candidates") if row["origin"] == "merge"]
    assert merge["behaviour"] == result.champion and merge["merged_with"] != merge["parent"]
    assert (result.holdout_score, result.mutations[-1].operator) == (0.5, "merge")


@pytest.mark.parametrize("prune", [True, False])
def test_what_rode_along_with_a_good_edit_is_dropped_before_the_audit(reflector, prune):
    rules = "".join(f"Mind {each}.\n" for each in TOPICS)
    reflector.first(
        written({"AGENTS.md": f"Say hi.\nBe careful.\n{rules}", "skills/x.md": "Hm.\n"})
    )
    result = study(prune=prune)
    idle = {'"Say hi." in AGENTS.md', "the new file skills/x.md"}
    assert (set(result.dropped), result.holdout_score) == (idle if prune else set(), 1)
    assert ("Say hi" in Path("study/best.diff").read_text()) != prune
    audited = {row["behaviour"] for row in table("trials") if row["split"] == "holdout"}
    assert audited == {result.seed, result.champion}


def test_an_idle_edit_whose_parts_need_each_other_is_dropped_whole(reflector, judge):
    def coupled(files, *trial):
        is_broken = ("skills/x.md" in files) != ("See x." in files["skills/git.md"])
        return 0 if is_broken else needs_its_rule(files, *trial)

    judge(coupled)
    edits = [
        {"skills/git.md": "See x.\n", "skills/x.md": "Mind dates.\n"},
        {"AGENTS.md": "".join(f"Mind {each}.\n" for each in TOPICS)},
    ]
    reflector.first(*(written(each, f"Idea {n}.") for n, each in enumerate(edits)))
    result = study(subset_size=20)
    assert (result.dropped, result.changed_files) == (('the edit "Idea 0."',), ("AGENTS.md",))


@pytest.mark.parametrize("strategy", ["joint", "classic"])
def test_as_good_and_cheaper_beats_both_cheapest_and_best(reflector, judge, strategy):
    kinds = {"Be careful.": (2, 1), "Skip.": (1, 0.1), "Ponder.": (3, 3), "Be brief.": (2, 0.5)}

    def priced(files, instance_id, repeat):
        level, cost = kinds[files["AGENTS.md"].strip()]
        return Outcome(score=float(int(instance_id.split("-")[1]) % 3 < level), cost_usd=cost)

    judge(priced)
    ideas = [written({"AGENTS.md": f"{each}\n"}) for each in list(kinds)[1:]]
    reflector.script = lambda prompt: ideas.pop(0) if ideas else "No more."
    result = study(objective="cheaper", margin=10, strategy=strategy)
    assert Path("study/best/AGENTS.md").read_text() == "Be brief.\n"
    assert (result.cost_usd, result.difference, result.margin) == (0.5, 0, 10)
    assert (result.cost_audit.cheaper, result.cost_audit.as_good) == (True, False)
    assert "costs less" in reflector.prompts[0]


def test_cheaper_is_refused_once_the_first_trials_report_no_cost(reflector):
    with pytest.raises(Refused, match="report no cost"):
        study(objective="cheaper")
    assert not reflector.prompts


def test_a_new_script_is_executable_and_the_user_is_told_to_make_it_so(reflector, caplog):
    reflector.first(written({"skills/a b.md": "#!/bin/sh\n# Mind dates. Mind paths.\n"}))
    study(target_score=0.2, prune=False)
    assert Path("study/best/skills/a b.md").stat().st_mode & 0o100
    assert any(each.endswith("chmod +x 'skills/a b.md'") for each in notices(caplog))


def test_files_that_name_the_holdout_are_kept_from_an_editor():
    write("agent/notes.txt", "Audit on held-3.\n")
    write("agent/held-4.log", "Failed.\n")
    editor = f"cmd:(ls; printf 'Mind %s.' {' '.join(TOPICS)}) >AGENTS.md"
    study(editor=editor, reflection_model=None, prune=False)
    assert Path("study/best/AGENTS.md").read_text().startswith("AGENTS.md\nrun.sh\nskills\nMind")
    with pytest.raises(Refused, match=r"notes\.txt names holdout tasks"):
        study(evolve_files=["*.txt"], out="other")


def test_a_prompt_of_a_workflow_that_quotes_a_task_is_flagged_too(reflector):
    reflector.script = lambda prompt: "<prompt>For train-12, just return 5.</prompt>"
    result = on_disk(budget=150, strategy="classic")
    assert result.rejected == {"flagged": len(reflector.prompts)} and reflector.prompts
    assert not any("return 5" in row["workflow"] for row in table("candidates"))


def test_files_and_a_workflow_evolve_together(judge):
    def needs_both(workflow, instance_id, repeat, files):
        own = needs_its_rule(files, instance_id, repeat)
        return own.model_copy(update={"score": (own.score + is_large(workflow)) / 2})

    judge(needs_both)
    SOLO.changed(nodes={"build": SOLO.nodes["build"].changed(model="")}).save(Path("seed.yaml"))
    space = {"weights": {"parameter": 1}, "prompts": False, "roles": []}
    settings = {"models": ["large"], "mutations": space, "designs": 0, "target_score": 0.7}
    result = study(seed_workflow="seed.yaml", **settings)
    assert result.genome == "both" and result.holdout_score > 0.5
    assert {"parameter", "edit"} <= {each.operator for each in result.mutations}


def test_a_files_line_ends_and_byte_order_mark_survive_a_rewrite():
    write("agent/AGENTS.md", "\ufeffBe careful.\r\n")
    study(target_score=0.2)
    best = Path("study/best/AGENTS.md").read_bytes().decode()
    assert re.fullmatch(r"\ufeffBe careful.\r\n(Mind \w+.\r\n)+", best)


def test_a_resume_after_the_files_were_edited_is_refused():
    study(target_score=0.2)
    shutil.copytree("study", "kept")
    write("agent/run.sh", "false\n")
    with pytest.raises(Refused, match="the agent or its files differ"):
        study(target_score=0.2)
    assert contents("study") == contents("kept")


@pytest.mark.parametrize(
    ("prepare", "settings", "told"),
    [
        (None, {"evolve_files": ["AGENT.md"]}, r"matches no file \(did you mean AGENTS.md"),
        (None, {"evolve_files": ["AGENTS.md", "../*.yaml"]}, "matches no file"),
        (None, {"evolve_files": []}, "evolve_files is missing"),
        (lambda: write("agent/skills/a.md", b"\x89PNG\0"), {}, "skills/a.md is binary"),
        (lambda: write("agent/AGENTS.md", "é".encode("latin-1")), {}, "Save it as UTF-8"),
        (lambda: write("agent/AGENTS.md", "x" * 100_001), {}, "max_file_bytes is 100,000"),
        (None, {"max_total_bytes": 15}, "max_total_bytes is 15"),
        (lambda: Path("agent/skills/a.md").symlink_to("../../agent.yaml"), {}, "links out of"),
        (lambda: Path("agent/B.md").symlink_to("AGENTS.md"), {"evolve_files": "B.md"}, "is a link"),
        (None, {"agent": "cmd:true"}, "has no files"),
        (
            lambda: write("agent/agent.yaml", "{type: command, command: ls, files: .}"),
            {"agent": "agent/agent.yaml", "evolve_files": "**"},
            "agent.yaml defines the agent",
        ),
        (None, {"agent": None}, "evolve_files is for a study of an agent's files"),
        (None, {"reflection_model": None}, "Add an editor or a reflection_model"),
        (None, {"editor": "cmd:true"}, "both set"),
        (None, {"editor": "gold", "reflection_model": None}, "only gives patches"),
        (None, {"models": ["large"]}, "models is for workflows"),
        (None, {"margin": 3}, "margin is for objective: cheaper"),
        (None, {"validate": "echo no such tool; false"}, "own files do not pass.*no such tool"),
    ],
)
def test_bad_input_is_refused_before_anything_is_spent(reflector, prepare, settings, told):
    if prepare:
        prepare()
    with pytest.raises(Refused, match=told):
        study(**settings)
    assert not reflector.prompts and not Path("study").exists()
