from pathlib import Path

from evoshard.runs.checking import plan_check
from evoshard.store.layout import is_results_folder


def test_a_check_lists_the_tasks_that_have_a_gold_patch(project):
    tasks = project.tasks("a", {"id": "no-gold", "gold_patch": None}, "b")
    noop, gold = plan_check({"tasks": tasks}, Path("checked"))
    assert (noop.ids, gold.ids) == (None, ("a", "b"))
    assert Path("checked/shard-00.txt").read_text() == "a\nb\n"
    assert is_results_folder(Path("checked"))
