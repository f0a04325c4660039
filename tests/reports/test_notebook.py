import html
import re

import evoshard
from evoshard.runs.checking import CheckResult, Finding
from evoshard.runs.folder import RunFolder
from tests.reports.folders import record, stored

ODD = "<img src=x> $1 and $2"


def test_results_display_as_short_tables_in_which_text_stays_text():
    base = stored("base", [record(ODD, "unresolved", detail=ODD)], agent=ODD)
    new = stored(ODD, [record(ODD)])
    findings = [Finding(instance_id=ODD, verdict="broken", reason="why")] * 500
    for result, told in (
        (RunFolder(base).summary(), "resolved 0 of 1"),
        (RunFolder(base).manifest.plan, "1 task in 1 shard"),
        (evoshard.compare(base, new), "Verdict: inconclusive"),
        (evoshard.rank([base, new]), "100.0%"),
        (evoshard.show(base, ODD), ": unresolved"),
        (CheckResult(total=501, repeats=1, findings=findings), "and 480 more rows"),
    ):
        shown = result._repr_html_()
        text = html.unescape(re.sub("<[^>]*>", "", shown))
        assert told in text and ODD in text and 2 <= shown.count("<tr>") <= 21
        assert "<img" not in shown and shown.count("$") == shown.count("<span>$</span>")
    assert "1 of 1 trial finished" in evoshard.status(base)._repr_html_()
    assert "2 of 2 tasks sound" in CheckResult(total=2, repeats=1, findings=[])._repr_html_()
