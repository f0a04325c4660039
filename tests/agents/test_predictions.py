from pathlib import Path

import pytest

from evoshard import Refused, RunConfig
from evoshard.agents.predictions import Predictions
from evoshard.runs.opening import open_run
from tests.support import FIX, predictions, records, run_plainly, write


@pytest.mark.parametrize("name", ["lines.jsonl", "list.json", "by_id.json"])
def test_real_files_of_each_form_are_for_verified(shared, name):
    agent = Predictions(shared / "predictions" / name)
    text = (shared / "predictions" / name).read_text()
    assert len(agent.identity.answers) == text.count('"model_patch"') > 0


@pytest.mark.parametrize(
    "text",
    [
        '{"instance_id": "a", "model_patch": "x"}\n\n{"instance_id": "a", "model_patch": "y"}',
        '[{"instance_id": "a", "model_patch": "x"},\n\n{"instance_id": "a", "model_patch": "y"}]',
        '{"a": {"model_patch": "x"},\n\n"a": {"model_patch": "y"}}',
    ],
)
def test_two_patches_for_an_id_are_refused_with_both_lines(text):
    with pytest.raises(Refused, match="a has different patches at line 1 and line 3"):
        Predictions(write("p.json", text))
    assert list(Predictions(write("p.json", text.replace('"y"', '"x"'))).identity.answers) == ["a"]


def test_a_row_without_the_patch_field_is_not_taken_for_an_empty_patch():
    with pytest.raises(Refused, match="line 1: there is no model_patch"):
        Predictions(write("p.json", '{"instance_id": "a", "patch": "x"}'))


def test_foreign_and_missing_ids_are_named_and_the_denominator_stays(project):
    agent = predictions("p.jsonl", {"a": FIX, "stranger": FIX})
    settings = {"tasks": project.tasks("a", "forgotten"), "agent": agent, "out": "o"}
    notices = "\n".join(open_run(RunConfig(**settings)).notices)
    assert "stranger" in notices
    assert "forgotten" in notices
    assert run_plainly(**settings).resolve_rate == 0.5
    assert [row["cost_usd"] for row in records("o")] == [None, None]


def test_predictions_for_other_tasks_are_refused(project):
    with pytest.raises(Refused, match="no prediction for any chosen task"):
        run_plainly(tasks=project.tasks(), agent=predictions("p.jsonl", {"z": FIX}), out="o")
    assert not Path("o").exists()


def test_a_patch_past_the_limit_and_a_folder_without_predictions_are_refused(monkeypatch):
    monkeypatch.setattr("evoshard.agents.predictions.MAX_PATCH_BYTES", len(FIX) - 1)
    with pytest.raises(Refused, match="line 1: model_patch is larger than the limit"):
        Predictions(Path(predictions("in/p.jsonl", {"a": FIX})))
    with pytest.raises(Refused, match=r"in is a folder with no preds\.json"):
        Predictions(Path("in"))
