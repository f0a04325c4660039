"""What holds in every kind of sandbox."""

import os
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from evoshard.errors import Fault, Stopped
from evoshard.files.archives import unpack
from evoshard.plugins import BUILT_IN, load_class
from evoshard.sandboxes.base import SandboxSpec
from tests.support import BASE_IMAGE, PROVIDERS, eventually

SPEC = SandboxSpec(image=BASE_IMAGE, workdir="/testbed", network=False)


@pytest.fixture(params=[*BUILT_IN["sandboxes"], "cloud_sandbox:CloudSandbox"])
def kind(request, plugins):
    if request.param == "docker":
        request.getfixturevalue("rebuilt")
    return request.param


@pytest.fixture
def provider(kind):
    return load_class("sandboxes", kind).provider()


@pytest.fixture
def sandbox(provider):
    with provider.open(SPEC) as opened:
        yield opened


def sleepers(seconds):
    found = psutil.process_iter(["cmdline"])
    return [each for each in found if each.info["cmdline"] == ["sleep", seconds]]


def test_both_streams_come_in_order_with_the_exit_code(sandbox):
    done = sandbox.run(r"echo a; echo b >&2; printf '\xff\r\n'; exit 3", timeout=60)
    assert (done.exit_code, done.output) == (3, b"a\nb\n\xff\r\n")


def test_input_arrives_byte_for_byte(sandbox):
    data = os.urandom(3_000_000)
    assert sandbox.run("cat", timeout=60, stdin=data).output == data


def test_a_timeout_kills_what_ignores_term_or_left_the_session(sandbox):
    command = "trap '' TERM; echo started; setsid sleep 7001 & env -i sleep 7001 & sleep 7001"
    done = sandbox.run(command, timeout=2)
    assert done.timed_out
    assert done.output == b"started\n"
    eventually(lambda: not sleepers("7001"), 20)
    assert sandbox.run("echo alive", timeout=60).output == b"alive\n"


def test_a_command_that_closes_its_output_is_still_waited_for(sandbox):
    assert sandbox.run("exec >&- 2>&-; sleep 0.5; exit 4", timeout=60).exit_code == 4
    assert sandbox.run("exec >&- 2>&-; sleep 7002", timeout=1).timed_out


def test_a_child_that_keeps_the_pipe_neither_delays_the_result_nor_survives(provider):
    with provider.open(SPEC) as sandbox:
        assert sandbox.run("sleep 7003 & echo done", timeout=60).exit_code == 0
    eventually(lambda: not sleepers("7003"), 20)


def test_a_command_that_kills_itself_is_a_result(sandbox):
    assert sandbox.run("kill -KILL $$", timeout=60).exit_code not in (0, None)


def test_a_removed_work_folder_does_not_break_a_local_sandbox():
    with PROVIDERS["local"]().open(SPEC) as sandbox:
        sandbox.run('rm -rf "$PWD"', timeout=60)
        assert sandbox.run("ls", timeout=60).exit_code == 0


def test_secrets_of_the_host_stay_out(provider, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "hunter2")
    with provider.open(SPEC) as sandbox:
        assert "hunter2" not in sandbox.run("env", timeout=60).text


def test_a_failed_chore_is_our_fault(sandbox):
    with pytest.raises(Fault, match="Could not tidy: why"):
        sandbox.chore("tidy", "echo why; false; echo never")


def test_stopping_gives_no_result_for_the_work_in_hand(provider, sandbox):
    with ThreadPoolExecutor() as pool:
        running = pool.submit(sandbox.run, "sleep 7004", timeout=600)
        eventually(lambda: sleepers("7004"))
        provider.close()
        with pytest.raises(Stopped):
            running.result(60)
    with pytest.raises(Stopped), provider.open(SPEC):
        pass


def test_files_go_in_and_come_out(sandbox):
    sandbox.upload({"out/b": b"\xff", "out/deep/a b": "text", "other": "no"})
    sandbox.upload({"tool": "here"}, f"{sandbox.scratch}/bin")
    look = sandbox.run('ln -s /etc/passwd out/link; cat "$EVOSHARD_SCRATCH/bin/tool"', timeout=60)
    assert look.text == "here"
    packed = sandbox.download(["out", "missing"])
    assert [entry[:2] for entry in unpack(packed)] == [
        ("out/b", b"\xff"),
        ("out/deep/a b", b"text"),
    ]
    sandbox.run("touch out/b", timeout=60)
    assert sandbox.download(["out"]) == packed
    assert sandbox.download(["missing"]) == b""


def test_what_a_turn_left_running_can_be_ended(sandbox):
    sandbox.run("setsid sleep 7005 >/dev/null 2>&1 &", timeout=60)
    eventually(lambda: sleepers("7005"), 20)
    sandbox.end_processes()
    eventually(lambda: not sleepers("7005"), 20)
