from pathlib import Path

from evoshard.runs import stations
from evoshard.runs.config import load_config
from evoshard.runs.opening import open_run
from evoshard.runs.records import Trial
from evoshard.runs.trials import Seat


def test_an_order_that_comes_twice_is_worked_on_once(project):
    run = open_run(load_config(None, {"tasks": project.tasks("a"), "agent": "gold", "out": "o"}))
    charter = stations.Charter.of(run.bench, "token")
    order = stations.Order(charter, Path("o"), "gold", None, Seat("owner", 0), Trial("a", 0), None)
    attempts = []

    def attempt(trials, trial):
        attempts.append(trial)
        trials.roll_out(trial)
        return trials.score(trial)

    first, second = (stations.fulfil(order, attempt).record for _ in range(2))
    stations.close("token", [])
    assert first.resolved
    assert (second, len(attempts)) == (first, 1)
