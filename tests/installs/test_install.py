"""One real install of every kind of package, in every kind of sandbox."""

import gzip
import io
import json
import platform
import shlex
import shutil
import subprocess
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from evoshard.agents.load import load_agent
from evoshard.errors import Refused
from evoshard.files import archives
from evoshard.files.settings import validated
from evoshard.installs.built import PYTHON, Lock
from evoshard.installs.install import Install
from evoshard.installs.sharing import bundled, fetch_installs
from evoshard.sandboxes.base import MachineSetup, Mount, Sandbox, SandboxSpec
from evoshard.sandboxes.docker import DockerProvider
from evoshard.sandboxes.local import LocalSandbox
from evoshard.sandboxes.volumes import VOLUME_LABEL
from evoshard.store.bundles import Bundles
from tests.sandboxes.registry import OTHER_ARCHITECTURE, tools_layer
from tests.support import BASE_IMAGE, FIXING, attempt, our_containers, write

PROJECT = """\
[build-system]
requires = ["flit-core"]
build-backend = "flit_core.buildapi"
[project]
name = "my_agent"
version = "1.0"
description = ""
dependencies = ["sqlparse"]
scripts = {py-agent = "my_agent:main"}
"""
AGENT = """\
import ssl, subprocess, sys, sqlparse
def main():
    assert ssl.create_default_context().get_ca_certs()
    subprocess.run([sys.executable, "-P", "-c", "import my_agent"], check=True)
    sys.exit(subprocess.call(sys.argv[1:]))
"""
NODE_AGENT = """\
#!/usr/bin/env node
require("child_process").execFileSync(process.argv[2], process.argv.slice(3), {stdio: "inherit"})
"""
LIBRARIES = [
    path
    for name in ("dl", "m", "pthread", "rt", "util")
    for path in Path("/lib").glob(f"{platform.machine()}-linux-gnu/lib{name}.so.?")
]
PROGRAMS = ("js-agent", "py-agent", "ready-agent", "zstd")
TASK_ENV = {"PYTHONHOME": "/task", "PYTHONPATH": ".", "CONDA_PREFIX": "/task", "LANG": "C"}


def sources(folder):
    write(folder / "py/pyproject.toml", PROJECT)
    write(folder / "py/my_agent.py", AGENT)
    package = {"name": "@my/agent", "version": "2.0.0", "bin": {"js-agent": "cli.js"}}
    write(folder / "js/package.json", json.dumps(package))
    write(folder / "js/cli.js", NODE_AGENT)
    packed = archives.of({"package/package.json": '{"name": "packed", "version": "3.0.0"}'})
    write(folder / "packed.tgz", gzip.compress(packed, mtime=0))
    script = "#!/usr/bin/env python3\nimport os, sys\nos.execvp(sys.argv[1], sys.argv[1:])\n"
    for name in ("ready-agent", "python"):
        write(folder / "ready/bin" / name, script)
        (folder / "ready/bin" / name).chmod(0o700)
    install = Install(pip=["./py"], npm=["./js", "packed.tgz"], conda=["zstd"], folder="ready")
    return install.located(folder)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    if not shutil.which("micromamba"):
        pytest.skip("micromamba is not installed")
    folder = tmp_path_factory.mktemp("installs")
    install = sources(folder)
    with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor() as pool:
        patch.setenv("EVOSHARD_HOME", str(folder / "a cache"))
        built, again = pool.map(lambda _: install.build(), range(2))
    assert built == again
    yield SimpleNamespace(install=install, built=built, home=folder / "a cache")
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def volumes(engine):
    def listed():
        return {each.name for each in engine.volumes.list(filters={"label": VOLUME_LABEL})}

    before = listed()
    yield lambda: listed() - before
    for name in listed() - before:
        engine.api.remove_volume(name)


def bare_image(engine, *libraries):
    """Bash and a few tools, with just the parts of glibc that they need, and these."""
    packed = io.BytesIO(tools_layer()[0])
    with tarfile.open(fileobj=packed, mode="a", dereference=True) as archive:
        for path in libraries:
            archive.add(path, f"lib/{path.name}")
    engine.api.import_image_from_data(packed.getvalue(), "evoshard-test-bare")
    return "evoshard-test-bare"


def works_in(sandbox, built):
    """Each program starts, and the command that it starts has the environment that it was given."""
    at = built.attach(sandbox)
    script = f"""
        set -e; cd "$EVOSHARD_SCRATCH"; echo 'raise SystemExit(9)' >sqlparse.py
        PATH=$PATH:{shlex.quote(at.bin)}
        show='unset _ SHLVL OLDPWD; export -p'; wanted=$(bash -c "$show")
        for agent in py-agent js-agent ready-agent; do
            got=$($agent bash -c "$show"); [ "$got" = "$wanted" ] || echo "$agent: $got"
        done
        {shlex.quote(at.python)} -I -c 'import sys; print(sys.version_info[:2])'
        {shlex.quote(at.bin)}/zstd --version >/dev/null
    """
    assert sandbox.run(script, timeout=120, env=TASK_ENV).text == "(3, 12)\n"
    return at


def test_only_its_own_programs_are_offered_and_its_versions_are_plain_data(made):
    built = made.built
    assert set(PROGRAMS) <= set(built.programs) == {p.name for p in built.folder.glob("bin/*")}
    assert not {"python", "pip", "node", "npm", "sqlformat"} & set(built.programs)
    packages = Lock.model_validate_json(built.lock.model_dump_json()).packages
    assert (packages["pip:my-agent"], packages["npm:@my/agent"]) == ("1.0", "2.0.0")
    assert {"conda:python", "conda:nodejs", "pip:sqlparse", "npm:packed"} <= set(packages)


def test_it_works_in_a_local_sandbox_where_it_lies(made):
    with LocalSandbox.provider().open(SandboxSpec("", "", mounts=(made.built.mount,))) as sandbox:
        assert works_in(sandbox, made.built).folder == str(made.built.folder)


@pytest.mark.thorough
def test_it_works_read_only_with_no_python_as_any_user_from_one_volume(
    made, engine, rebuilt, volumes
):
    bare = bare_image(engine, *LIBRARIES)
    provider, mounts = DockerProvider(), (made.built.mount,)
    specs = [
        SandboxSpec(bare, "/", mounts=mounts, network=False),
        SandboxSpec(BASE_IMAGE, "", mounts=mounts, setup=MachineSetup(user="nobody")),
    ]

    def use(spec):
        with provider.open(spec) as sandbox:
            at = works_in(sandbox, made.built)
            with pytest.raises(Exception, match="Read-only file system"):
                sandbox.chore("write", f"mkdir {at.bin}/new")

    try:
        with ThreadPoolExecutor() as pool:
            list(pool.map(use, specs))
    finally:
        engine.api.remove_image(bare)
    assert len(volumes()) == 1
    assert not our_containers(engine)


def test_an_image_that_cannot_run_it_is_named(made, engine, rebuilt, volumes):
    provider, spec = DockerProvider(), SandboxSpec(BASE_IMAGE, "/")
    spoiled = bare_image(engine, write("ld-musl-any.so.1", ""))
    specs = [spec, SandboxSpec(spoiled, "/"), SandboxSpec("not-here-yet", "/")]
    try:
        with pytest.raises(Refused, match=f"image {spoiled}: .* there is musl") as refusal:
            made.built.check(provider, specs)
    finally:
        engine.api.remove_image(spoiled)
    assert len(refusal.value.problems) == 1


@pytest.mark.parametrize(
    ("said", "cause"),
    [
        ("x86_64-pc-linux-gnu\nlibm.so.6 is missing", r"does not start \(libm"),
        ("x86_64-alpine-linux-musl\nnot found", "there is musl"),
        ("aarch64-unknown-linux-gnu\nExec format error", "`platform: linux/arm64`"),
        ("arm64-apple-darwin24\nExec format error", "`platform: darwin/arm64`"),
        ("x86_64-pc-linux-gnu\nruns glibc 2.12", r"needs glibc 2\.[12]\d, and there is 2\.12"),
    ],
)
def test_the_cause_is_named(made, said, cause):
    class Scripted(LocalSandbox):
        def exec(self, command, *, output, **_):
            output(said.encode())
            return 0

    built = made.built.model_copy(update={"platform": "linux/amd64"})
    with Scripted.provider().open(SandboxSpec("", "")) as sandbox:  # noqa: SIM117
        with pytest.raises(Refused, match=cause):
            built.attach(sandbox)


@pytest.mark.thorough
def test_a_killed_writers_half_volume_is_filled_again(engine, rebuilt, volumes, tmp_path):
    write("files/a", "whole")
    mount, provider = Mount(tmp_path / "files", "half"), DockerProvider()
    with provider.open(SandboxSpec(BASE_IMAGE, "/")):
        [ours] = our_containers(engine)
    with subprocess.Popen(["true"]) as dead:
        table = ours["Labels"]["evoshard.process"].partition(":")[0]
    engine.api.create_volume("evoshard-mount-half", labels={VOLUME_LABEL: "half"})
    writer = engine.containers.create(
        BASE_IMAGE,
        "true",
        name="evoshard-mount-half-writer",
        labels=ours["Labels"] | {"evoshard.process": f"{table}:{dead.pid}"},
        volumes=["evoshard-mount-half:/m"],
    )
    writer.put_archive("/m", archives.of({"a": "wh"}))
    with provider.open(SandboxSpec(BASE_IMAGE, "/", mounts=(mount,))) as sandbox:
        assert sandbox.run(f"cat {sandbox.mount_path(mount)}/a", timeout=60).text == "whole"
        # A class that knows nothing of mounts gets a copy, once.
        copy = Sandbox.mount_path(sandbox, mount)
        sandbox.chore("change the copy", f"echo ! >>{copy}/a")
        assert Sandbox.mount_path(sandbox, mount) == copy
        assert sandbox.run(f"cat {copy}/a", timeout=60).text == "whole!\n"
    assert not our_containers(engine)


def test_the_key_is_the_content_and_a_lock_finds_its_build_after_an_edit(
    made, tmp_path, monkeypatch
):
    write("py/.venv/big", "not part of it")
    assert sources(tmp_path).digest == made.install.digest
    for name in ("py/my_agent.py", "js/cli.js", "packed.tgz", "ready/bin/python"):
        edited = sources(tmp_path)
        write(name, "edited")
        assert edited.digest != made.install.digest
    with pytest.raises(Refused, match="has changed since the run began"):
        edited.build(made.built.lock)
    monkeypatch.setenv("EVOSHARD_HOME", str(made.home))
    assert edited.build(made.built.lock) == made.built


@pytest.mark.thorough
def test_a_build_reaches_a_machine_with_no_sources_and_works_there(made, tmp_path):
    bundles = Bundles(tmp_path / "run")
    bundles.put(*bundled(made.built))
    fetch_installs(bundles)
    built = Install(pip=["/gone"]).build(made.built.lock)
    assert built.folder.is_relative_to(tmp_path) and built.folder.name == made.built.folder.name
    source = next(built.folder.glob("env/lib/python3.*/os.py"))
    original = made.built.folder / source.relative_to(built.folder)
    assert source.stat().st_mtime == int(original.stat().st_mtime)  # Else its bytecode is stale.
    with LocalSandbox.provider().open(SandboxSpec("", "", mounts=(built.mount,))) as sandbox:
        works_in(sandbox, built)


@pytest.mark.thorough
def test_a_lock_gives_its_versions_on_another_machine(made):
    older = made.built.lock.packages | {"pip:sqlparse": "0.4.4"}
    lock = made.built.lock.model_copy(update={"packages": older})
    built = sources(Path.cwd()).build(lock)
    assert built.lock == lock
    show = [built.folder / PYTHON, "-m", "sqlparse", "--version"]
    assert subprocess.check_output([built.folder / "bin/js-agent", *show]) == b"0.4.4\n"
    shutil.rmtree(built.folder)


def test_a_failed_install_shows_the_end_of_its_log_and_leaves_no_build(made, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "not-a-real-version")
    with pytest.raises(Refused, match=r"(?s)micromamba failed.*\.log, ends:.*MY_TOKEN"):
        Install(conda=["python not-a-real-version ["]).build()
    assert not [path for path in Path("cache/installs-1").iterdir() if path.is_dir()]
    monkeypatch.setenv("PATH", "")
    with pytest.raises(Refused, match="needs micromamba"):
        Install().build()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"pip": "py"}, "Write it as a list"),
        ({"pipp": ["a"]}, "did you mean pip"),
        ({"pip": ["--index-url=x"]}, "is not a package"),
        ({"npm": [""]}, "is not a package"),
        ({"pip": ["a @ https://me:word@example.com/a.whl"]}, "^(?!.*word).*holds a login"),
        ({"pip": ["./absent"]}, "absent is neither"),
        ({"pip": ["absent.whl"]}, "absent.whl is neither"),
        ({"npm": ["./py"]}, "folder with a package.json"),
        ({"pip": ["py"]}, r"Write \./py for the folder"),
        ({"folder": "absent"}, "is not a folder"),
        ({"platform": OTHER_ARCHITECTURE}, "linux/"),
    ],
)
def test_bad_settings_are_refused(tmp_path, values, message):
    sources(tmp_path)
    with pytest.raises(Refused, match=message):
        validated(Install, values, "agent.yaml").located(tmp_path)


def test_a_script_among_an_agents_files_can_import_its_packages(made, project, monkeypatch):
    monkeypatch.setenv("EVOSHARD_HOME", str(made.home))
    write("mine/fix.py", f"import os, sqlparse\nos.system({FIXING!r})")
    agent = {"type": "command", "files": "mine", "install": made.install.model_dump(mode="json")}
    right = agent | {"command": '"$EVOSHARD_PYTHON" "$EVOSHARD_FILES/fix.py"'}
    assert attempt(project.tasks(), right).resolved
    assert load_agent(right).check() == []
    [notice] = load_agent(agent | {"command": "python3 $EVOSHARD_FILES/fix.py"}).check()
    assert "start the script with $EVOSHARD_PYTHON" in notice
