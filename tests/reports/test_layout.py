"""What is worked out for a page: its room, its timeline, its graphs and its differences."""

import itertools
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from evoshard.reports.changes import node_changes
from evoshard.reports.drawing import draw
from evoshard.reports.timeline import Timeline
from evoshard.reports.trimming import fair_share, trimmed_messages
from evoshard.reports.wording import FLAG_SIGNS
from evoshard.scoring.flags import Flag
from evoshard.workflows.graph import Graph
from evoshard.workflows.roles import PROMPTS
from evoshard.workflows.trace import Message
from tests.reports.folders import record
from tests.search.graphs import SEED, SOLO, TANGLE, agent, workflow


def test_every_flag_is_explained():
    assert FLAG_SIGNS.keys() == set(get_args(Flag))


@given(st.lists(st.integers(0, 100)), st.integers(0, 1000))
def test_the_share_is_the_largest_that_fits(sizes, room):
    share = fair_share(sizes, room)
    if share is None:
        assert sum(sizes) <= room
    else:
        used, more = (sum(min(size, cap) for size in sizes) for cap in (share, share + 1))
        assert used <= room < more


@given(st.lists(st.integers(0, 5000), min_size=1, max_size=60), st.integers(1000, 50_000))
def test_a_shortened_trajectory_keeps_its_ends_and_counts_the_rest(sizes, room):
    messages = [Message(node=str(n), role="tool", text="x" * size) for n, size in enumerate(sizes)]
    kept = trimmed_messages(messages, room)
    numbers = [int(each.node) for each in kept if each.role]
    assert numbers == sorted(numbers) and (numbers[0], numbers[-1]) == (0, len(sizes) - 1)
    assert sum(len(each.text) for each in kept) <= room + 40
    if dropped := len(sizes) - len(numbers):
        assert any(each.text.startswith(f"[{dropped} message") for each in kept)
    if sum(sizes) + 40 * len(sizes) <= room:
        assert kept == messages


def bars(timeline, name):
    [trace] = [each for each in timeline.chart()["data"] if each["name"] == name]
    return list(zip(trace["x"][::3], trace["x"][1::3], trace["y"][::3], strict=True))


@given(st.lists(st.tuples(st.integers(0, 50), st.integers(1, 20)), min_size=1, max_size=30))
def test_a_worker_has_as_many_lanes_as_trials_at_once(spans):
    timeline = Timeline([record("a", start=start, end=start + length) for start, length in spans])
    drawn = bars(timeline, "setup and waiting")
    for (a, b, lane), (c, d, other) in itertools.combinations(drawn, 2):
        assert lane != other or b <= c or d <= a
    busiest = max(sum(s <= now < s + length for s, length in spans) for now, _ in spans)
    assert len({lane for _, _, lane in drawn}) == busiest


def test_pauses_are_cut_out_and_a_cached_verdict_takes_no_time():
    timeline = Timeline(
        [
            record("a", start=0, end=10, agent_seconds=7, score_seconds=2),
            record("b", end=86_400, agent_seconds=5, score_seconds=99, verdict_cached=True),
            record("imported"),
        ]
    )
    assert (timeline.seconds, timeline.pauses) == (15, [10])
    assert bars(timeline, "agent") == [(0, 7, 0), (10, 15, 0)]
    assert bars(timeline, "scoring") == [(8, 10, 0)]


@pytest.mark.parametrize("drawn", [SOLO, SEED, TANGLE])
def test_a_graph_has_every_edge_and_no_box_covers_another(drawn):
    drawing = draw(drawn, {})
    width, height = drawing.box_size
    assert len(drawing.ways) == len(Graph(drawn).links)
    for a, b in itertools.combinations(drawing.boxes, 2):
        assert abs(a.x - b.x) > width or abs(a.y - b.y) > height
    for box in drawing.boxes:
        assert drawing.left < box.x - width / 2 < drawing.left + drawing.width - width
        assert drawing.top < box.y - height / 2 < drawing.top + drawing.height - height


def test_a_prompt_is_compared_with_the_one_in_effect():
    old = workflow({"look": agent("researcher"), "build": agent("builder", max_steps=2)})
    longer = PROMPTS["builder"] + " Be brief."
    new = workflow({"build": agent("builder", prompt_template=longer), "last": agent("refiner")})
    changes = {each.node: each for each in node_changes(old, new)}
    kinds = {node: each.kind for node, each in changes.items()}
    assert kinds == {"look": "removed", "build": "changed", "last": "added"}
    assert changes["build"].fields == {
        "prompt": [("span", PROMPTS["builder"]), ("ins", " Be brief.")],
        "max_steps": [("del", "2")],
    }
    assert changes["last"].fields["prompt"] == [("span", "the default")]
    assert not node_changes(old, old)
