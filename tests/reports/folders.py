"""Folders made straight from records, so that they can hold what no honest run would."""

import base64
import json
import re
import zlib
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

from evoshard.agents.base import Identity
from evoshard.api.report import report
from evoshard.runs.folder import RunFolder
from evoshard.runs.manifest import Manifest
from evoshard.runs.plan import Plan
from evoshard.suites.base import Source
from evoshard.trial.config import Conditions
from evoshard.trial.records import Record
from evoshard.workflows.trace import Message, Trajectory


def record(instance_id, status="resolved", start=None, end=None, **fields):
    times = {
        name: datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)
        for name, seconds in (("started_at", start), ("finished_at", end))
        if seconds is not None
    }
    return Record(
        instance_id=instance_id, status=status, resolved=status == "resolved", **times, **fields
    )


def stored(path, records, agent="agent", tasks="tasks"):
    ids = list(dict.fromkeys(each.instance_id for each in records))
    folder = RunFolder(Path(path))
    folder.save_manifest(
        Manifest(
            kind="merge",
            source=Source(name=tasks, digest="0" * 64, size=len(ids)),
            agent=Identity(name=agent),
            conditions=Conditions(),
            repeats=1 + max(each.repeat for each in records),
            plan=Plan.whole(ids),
        )
    )
    folder.save_result(records)
    return folder.path


def trajectory(path, *texts, role="assistant", node=""):
    messages = tuple(Message(role=role, node=node, text=text) for text in texts)
    Trajectory(messages=messages).save(Path(path))


def read(folder, **options):
    """Write a folder's page, and take its markup and its data from the file."""
    html, _, rest = report(folder, "read.html", **options).read_text().partition("<script")
    blocks = re.findall(r'octet-stream">([^<]*)<', rest)
    data, *packs = (json.loads(zlib.decompress(base64.b64decode(each))) for each in blocks)
    return SimpleNamespace(html=html, trials=[trial for pack in packs for trial in pack], **data)
