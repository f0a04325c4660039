"""When each shard and each worker was busy.

Thousands of bars would make the browser slow, so each kind of span is one line with gaps in it.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from evoshard.reports import charts
from evoshard.reports.charts import Figure, Trace
from evoshard.reports.wording import duration
from evoshard.trial.records import Record, Trial

_PAUSE_SECONDS = 600
_MOST_NAMES = 24
_MARGINS, _BETWEEN = 90, 24


class _Span(NamedTuple):
    start: float
    end: float
    row: int
    """In the table of trials."""
    record: Record


class Timeline:
    """Of the records that have times, in seconds from the first. Long pauses are cut out."""

    def __init__(self, records: Sequence[Record]) -> None:
        self._spans: list[_Span] = []
        self.pauses: list[float] = []
        self.seconds = 0.0
        """For which trials were running."""
        times = sorted((*span, row) for row, each in enumerate(records) if (span := _times(each)))
        origin = times[0][0] if times else 0.0
        for start, end, row in times:
            if start - origin > self.seconds + _PAUSE_SECONDS:
                origin = start - self.seconds
                self.pauses.append(self.seconds)
            self._spans.append(_Span(start - origin, end - origin, row, records[row]))
            self.seconds = max(self.seconds, end - origin)
        self._unit, self._unit_seconds = next(
            (name, size)
            for name, size in (("hours", 3600), ("minutes", 60), ("seconds", 1))
            if self.seconds > 4 * size or size == 1
        )

    def chart(self) -> Figure | None:
        if not self._spans:
            return None
        shard_traces, shard_axis, above = self._shards()
        worker_traces, worker_axis, below = self._workers()
        end = 1.01 * self._x(self.seconds) or 1
        height = above + _BETWEEN + below
        return charts.figure(
            [*shard_traces, *worker_traces],
            height + _MARGINS,
            xaxis=charts.axis(f"{self._unit} from the start", anchor="y2", range=[0, end]),
            yaxis=shard_axis | {"domain": [1 - above / height, 1]},
            yaxis2=worker_axis | {"domain": [0, below / height]},
            shapes=[charts.upright(self._x(each)) for each in self.pauses],
        )

    def _shards(self) -> tuple[list[Trace], dict[str, Any], int]:
        """A bar for each shard, with a tick where a trial ends: upwards if it is resolved."""
        by_shard = defaultdict(list)
        for span in self._spans:
            by_shard[span.record.shard].append(span)
        shards = sorted(by_shard, key=lambda shard: -1 if shard is None else shard)
        pixels = min(30, 300 / len(shards))
        bars = [
            (by_shard[shard][0].start, max(each.end for each in by_shard[shard]), lane)
            for lane, shard in enumerate(shards)
        ]
        traces = [self._bars(bars, "", charts.PALE, 0.7 * pixels) | {"showlegend": False}]
        ends = [(span, lane) for lane, shard in enumerate(shards) for span in by_shard[shard]]
        for status, colour in charts.STATUS_COLOURS.items():
            if own := [(span.end, lane) for span, lane in ends if span.record.status == status]:
                # Where ticks crowd, those drawn last would hide the others.
                reach = -0.35 if status == "resolved" else 0.35
                ticks = {
                    "x": [x for end, _ in own for x in (self._x(end), self._x(end), None)],
                    "y": [y for _, lane in own for y in (lane, lane + reach, None)],
                }
                traces.append(_line(status, colour, 3 if len(ends) < 300 else 1) | ticks)
        traces.append(self._hovers([(span.end, lane, span) for span, lane in ends]))
        names = {n: "trials" if s is None else f"shard {s}" for n, s in enumerate(shards)}
        return traces, _lane_axis(names, len(shards)), round(pixels * len(shards))

    def _workers(self) -> tuple[list[Trace], dict[str, Any], int]:
        """For each worker, as many lanes as it ran trials at once."""
        by_worker = defaultdict(list)
        for span in self._spans:
            by_worker[span.record.worker].append(span)
        placed: list[tuple[_Span, float]] = []
        names, top = {}, 0.0
        for number, spans in enumerate(by_worker.values(), 1):
            lanes = _lanes(spans)
            placed += [(span, top + lane) for span, lane in zip(spans, lanes, strict=True)]
            names[top + max(lanes) / 2] = f"worker {number}"
            top += max(lanes) + 1.6
        count = top - 0.6
        pixels = min(20, 380 / count)
        phases = {
            ("setup and waiting", charts.PALE): [(s.start, s.end, lane) for s, lane in placed],
            ("agent", charts.BLUE): [
                (s.start, min(s.end, s.start + seconds), lane)
                for s, lane in placed
                if (seconds := s.record.agent_seconds)
            ],
            ("scoring", "#2fb8c6"): [
                (max(s.start, s.end - seconds), s.end, lane)
                for s, lane in placed
                if (seconds := _scoring_seconds(s.record))
            ],
        }
        traces = [self._bars(bars, *kind, 0.75 * pixels) for kind, bars in phases.items() if bars]
        traces.append(self._hovers([((s.start + s.end) / 2, lane, s) for s, lane in placed]))
        lower = [trace | {"yaxis": "y2"} for trace in traces]
        return lower, _lane_axis(names, count), round(pixels * count)

    def _bars(
        self, bars: Sequence[tuple[float, float, float]], name: str, colour: str, width: float
    ) -> Trace:
        return _line(name, colour, max(1, width)) | {
            "x": [x for start, end, _ in bars for x in (self._x(start), self._x(end), None)],
            "y": [y for _, _, lane in bars for y in (lane, lane, None)],
        }

    def _hovers(self, points: Sequence[tuple[float, float, _Span]]) -> Trace:
        """A line that cannot be seen, whose corners answer the pointer."""
        return _line("", charts.GREY, 0) | {
            "x": [self._x(seconds) for seconds, _, _ in points],
            "y": [lane for _, lane, _ in points],
            "hovertext": [_hover(span) for _, _, span in points],
            "customdata": [span.row for _, _, span in points],
            "hoverinfo": "text",
            "showlegend": False,
        }

    def _x(self, seconds: float) -> float:
        return round(seconds / self._unit_seconds, 4)


def _times(record: Record) -> tuple[float, float] | None:
    if not record.finished_at:
        return None
    end = record.finished_at.timestamp()
    if record.started_at:
        return min(record.started_at.timestamp(), end), end
    return end - (record.agent_seconds or 0) - _scoring_seconds(record), end


def _scoring_seconds(record: Record) -> float:
    """A cached verdict has the times of its first scoring, which was not in this trial."""
    return 0 if record.verdict_cached else record.score_seconds or 0


def _lanes(spans: Iterable[_Span]) -> list[int]:
    """The first free lane for each span, taken in the order of their starts."""
    busy: list[tuple[float, int]] = []
    free: list[int] = []
    lanes = []
    for span in spans:
        while busy and busy[0][0] <= span.start:
            heapq.heappush(free, heapq.heappop(busy)[1])
        lanes.append(heapq.heappop(free) if free else len(busy))
        heapq.heappush(busy, (span.end, lanes[-1]))
    return lanes


def _line(name: str, colour: str, width: float) -> Trace:
    line = {"color": colour, "width": width, "simplify": False}
    return {"name": name, "mode": "lines", "line": line, "hoverinfo": "skip"}


def _lane_axis(names: dict[Any, str], lanes: float) -> dict[str, Any]:
    shown = list(names)[:: 1 + (len(names) - 1) // _MOST_NAMES * 2]
    axis = charts.name_axis([names[lane] for lane in shown])
    return axis | {"tickvals": shown, "range": [lanes - 0.5, -0.5]}


def _hover(span: _Span) -> str:
    record = span.record
    return charts.hover(
        str(Trial(record.instance_id, record.repeat)),
        f"{record.status} after {duration(span.end - span.start)}",
        record.worker and f"on {record.worker}",
    )
