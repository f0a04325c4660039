"""Two writers of one folder in a bucket, and a storage server that goes away."""

import contextlib
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from botocore.exceptions import EndpointConnectionError

from evoshard import faults
from evoshard.errors import Refused, Stopped, WorkRemains
from evoshard.files.atomic import FolderTaken
from evoshard.runs.folder import RunFolder
from evoshard.store import leases
from evoshard.store.bucket import bucket_named
from tests.s3_server import S3Server
from tests.support import FIXING, eventually, records, run_plainly

HOLDER = """
import sys
from evoshard.errors import WorkRemains
from evoshard.runs.folder import RunFolder
from evoshard.store import leases

leases.LEASE_SECONDS = 1.5
if sys.argv[2] == "elsewhere":
    leases.liveness.process_table = lambda: "another"
folder = RunFolder(sys.argv[1])
with folder.shard_lock(0).lock("Busy.", lambda reason: print("told")):
    print("held", flush=True)
    input()
    for name in ("theirs", "mine"):
        try:
            folder.trial(name, 0).rollout.write(b"late")
        except WorkRemains:
            print("kept out of", name)
"""


@pytest.fixture
def folder(bucket, monkeypatch):
    monkeypatch.setattr(leases, "LEASE_SECONDS", 1.5)
    return RunFolder(f"{bucket}/run")


@contextlib.contextmanager
def holder(folder, machine):
    command = [sys.executable, "-c", HOLDER, str(folder.path), machine]
    with subprocess.Popen(command, stdin=-1, stdout=-1, text=True) as process:
        try:
            assert process.stdout.readline() == "held\n"
            yield process
        finally:
            process.kill()


def test_a_live_holder_is_respected_and_a_silent_one_is_fenced_off(folder):
    lock = folder.shard_lock(0)
    with holder(folder, "elsewhere") as other:
        assert lock.is_locked()
        with pytest.raises(Refused, match="Busy"), lock.lock("Busy."):
            pass
        other.send_signal(signal.SIGSTOP)
        with lock.lock("Busy."):
            folder.trial("theirs", 0).rollout.write(b"first")
            other.send_signal(signal.SIGCONT)
            assert other.communicate("\n")[0] == "told\nkept out of theirs\n"
            assert lock.is_locked()
    assert not lock.is_locked()
    kept = [folder.trial(name, 0).rollout.read() for name in ("theirs", "mine")]
    assert kept == [b"first", b"late"]


def test_the_lock_of_a_process_that_died_here_is_taken_with_no_wait(folder, monkeypatch):
    with holder(folder, "here"):
        pass
    monkeypatch.setattr(leases, "LEASE_SECONDS", 1000)
    assert not folder.shard_lock(0).is_locked()
    with folder.shard_lock(0).lock("Busy."):
        assert folder.shard_lock(0).is_locked()


def test_of_many_writers_that_start_at_once_one_makes_the_folder(folder, monkeypatch):
    # With a client each, they are to one another as separate processes are.
    own, named = threading.local(), type(bucket_named(folder.path.bucket))
    clients = [named(folder.path.bucket) for _ in range(4)]
    monkeypatch.setattr(
        "evoshard.store.objects.bucket_named", lambda name: getattr(own, "bucket", clients[0])
    )
    together = threading.Barrier(4)

    def create(number):
        own.bucket = clients[number]
        with contextlib.suppress(FolderTaken):
            with folder.creating() as draft:
                draft.manifest_file.write(b"%d" % number)
                together.wait()
            return b"%d" % number

    with ThreadPoolExecutor(4) as pool:
        winners = list(filter(None, pool.map(create, range(4))))
    assert winners == [folder.manifest_file.read()]


@pytest.fixture(params=["cut off", pytest.param("killed", marks=pytest.mark.thorough)])
def outage(request, bucket, tmp_path, monkeypatch):
    """A bucket, and the calls that begin and end its outage."""
    if request.param == "killed":  # The server takes half a minute to come back.
        with S3Server(tmp_path / "s3") as server:
            monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
            yield server.bucket(), server.stop, server.start
        return

    def refuse(request, **_):
        raise EndpointConnectionError(endpoint_url=request.url)

    events = bucket_named(bucket.removeprefix("s3://"))._client.meta.events
    hook = ("before-send", refuse)
    yield bucket, lambda: events.register(*hook), lambda: events.unregister(*hook)


def test_a_rollout_that_ends_while_the_storage_is_away_is_kept(outage, project, tmp_path):
    bucket, begin, end = outage
    wait = f"until [ -e {tmp_path}/go ]; do sleep 0.05; done"
    agent = f"cmd:echo x >> {tmp_path}/paid; {wait}; echo printed meanwhile; {FIXING}"
    with ThreadPoolExecutor(1) as pool:
        folder = RunFolder(f"{bucket}/run")
        run = pool.submit(
            run_plainly, tasks=project.tasks("a", "b"), agent=agent, out=folder.path, workers=1
        )
        eventually(lambda: Path("paid").exists() or run.done())
        begin()
        Path("go").touch()
        eventually(lambda: bucket_named(folder.path.bucket).is_away or run.done())
        end()
        assert run.result().counts["resolved"] == 2
    assert [each["attempts"] for each in records(folder.path)] == [1, 1]
    assert folder.trial("a", 0).agent_output.read().count(b"\nprinted meanwhile") == 1
    assert Path("paid").read_text() == "x\nx\n"


@pytest.mark.parametrize("outage", ["cut off"], indirect=True)
def test_a_wait_for_the_storage_ends_with_its_run_or_its_patience(outage, monkeypatch):
    bucket, begin, end = outage
    file = RunFolder(f"{bucket}/run").summary_file
    file.write(b"")
    begin()
    (stop := faults.StopToken()).set()
    with stop.in_charge(), pytest.raises(Stopped):
        file.read()
    with pytest.raises(Refused, match="does not answer"):
        file.read()
    end()
    file.read()
    begin()
    monkeypatch.setattr(faults, "PATIENCE_SECONDS", 0.1)
    with pytest.raises(WorkRemains, match="Resume once the storage is back"):
        file.read()


def test_a_run_whose_shard_was_taken_over_starts_no_more_trials(folder, project, s3, tmp_path):
    wait = f"until [ -e {tmp_path}/go ]; do sleep 0.05; done"
    settings = {"tasks": project.tasks("a", "b"), "out": folder.path, "workers": 1}
    settings["agent"] = f"cmd:echo x >> {tmp_path}/paid; {wait}; {FIXING}"
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(run_plainly, **settings)
        eventually(lambda: Path("paid").exists() or run.done())
        [key] = s3.keys(f"{folder.path}/.heartbeats")
        revoked = leases.Heartbeat(machine=None, pid=0, revoked=True).dump()
        s3.client.put_object(Bucket=folder.path.bucket, Key=key, Body=revoked)
        eventually(lambda: any(each.lost for each in leases._holders))
        Path("go").touch()
        with pytest.raises(WorkRemains, match="Another process took over"):
            run.result()
    assert Path("paid").read_text() == "x\n"
    assert run_plainly(**settings).counts["resolved"] == 2
    assert Path("paid").read_text() == "x\nx\n"


def test_a_line_whose_upload_arrived_without_an_answer_is_in_the_log_once(bucket, monkeypatch):
    log = RunFolder(f"{bucket}/run").trial("a", 0).agent_output
    log.write(b"first\n")
    client = bucket_named(log.path.bucket)._client
    put, lost = client.put_object, []

    def put_and_lose_the_answer(**request):
        answer = put(**request)
        if not lost:
            lost.append(answer)
            raise EndpointConnectionError(endpoint_url="the server")
        return answer

    monkeypatch.setattr(client, "put_object", put_and_lose_the_answer)
    log.append(b"second\n")
    assert log.size() == len(b"first\nsecond\n")
    assert lost
    assert log.read() == b"first\nsecond\n"
