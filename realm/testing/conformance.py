"""The tests that every driver, runtime and bridge must pass. They need pytest-trio.

Subclass one under a name that starts with `Test`, and give it a `settings` fixture: the TOML that
selects your plugin. They use only files and servers that they make themselves.
"""

import json
import os
import random
import signal
import socket
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
import trio

from realm.kernel.store import new_session_id
from realm.policy import inside
from realm.ports import BridgeEvent, Capability, Command, Mount, Mounting, RealmError
from realm.testing.rig import SECONDS, Rig, eventually

_CANARY = "realm-conformance-canary"
_CONNECT = {
    "bash": "bash -c 'exec 3<>/dev/tcp/127.0.0.1/{port}'",
    "python3": "python3 -c 'import socket; socket.create_connection((\"127.0.0.1\", {port}), 2)'",
    "node": 'node -e \'require("net").connect({port}, "127.0.0.1", () => process.exit(0))\'',
}


def _heart(name: str) -> str:
    """A shell loop that shows, from outside any sandbox, whether it still runs."""
    return f"while :; do echo >>{name}; sleep 0.05; done"


def _folder(path: Path, text: str) -> Path:
    """Make a folder that holds one `file`."""
    path.mkdir(parents=True, exist_ok=True)
    (path / "file").write_text(text)
    return path


async def _beats(file: Path) -> bool:
    # Each of two loops may write once more while the kernel tears its sandbox down.
    last = file.stat().st_size + 2
    with trio.move_on_after(3):
        await eventually(lambda: file.stat().st_size > last)
    return file.stat().st_size > last


class _Base:
    pytestmark = pytest.mark.trio

    @pytest.fixture
    def caller_env(self) -> dict[str, str]:
        """The caller's environment. Override it to put your driver's programs on PATH."""
        return {"PATH": os.environ["PATH"]}

    @pytest.fixture
    def rig(
        self,
        tmp_path: Path,
        settings: str,
        caller_env: dict[str, str],
        monkeypatch: pytest.MonkeyPatch,
    ) -> Rig:
        monkeypatch.setenv("CONFORMANCE_TOKEN", _CANARY)
        return Rig(tmp_path, settings, caller_env | {"CONFORMANCE_TOKEN": _CANARY})


class CommandConformance(_Base):
    """For a runtime, and part of the suite for a sandbox driver."""

    async def test_exit_statuses_are_a_shells(self, rig: Rig) -> None:
        async with rig.running():
            assert await rig.run("true") == (0, b"", b"")
            # A driver's own tools are apt to fail with 1 or 2.
            for status in (1, 2, 42, 255):
                assert (await rig.sh(f"exit {status}"))[0] == status
            assert (await rig.run("no-such-program"))[0] == 127

    async def test_streams_carry_any_bytes_and_stay_apart(self, rig: Rig) -> None:
        data = random.Random(0).randbytes(300_000)
        async with rig.running():
            assert await rig.sh("cat; echo err >&2", input=data) == (0, data, b"err\n")
            assert await rig.run("cat") == (0, b"", b"")

    async def test_arguments_variables_and_the_folder_arrive_as_given(self, rig: Rig) -> None:
        (folder := rig.workspace / "a b").mkdir()
        words = ["", "two words", "$(echo no)", "--help", "'\"\n*"]
        env = {**rig.spec.env, "GIVEN": words[-1]}
        async with rig.running():
            assert (await rig.run("printf", "[%s]", *words))[1].decode() == f"[{']['.join(words)}]"
            await rig.sh('printf %s "$GIVEN" >made', cwd=str(folder), env=env)
        assert (folder / "made").read_text() == words[-1]

    async def test_a_long_command_line_arrives_whole(self, rig: Rig) -> None:
        many, long = [str(number) for number in range(1500)], ["it's " * 8000] * 4
        async with rig.running():
            for words in (many, long):
                assert await rig.run("printf", "%s", *words) == (0, "".join(words).encode(), b"")

    async def test_no_variable_of_the_host_gets_in(self, rig: Rig) -> None:
        async with rig.running():
            _, seen, _ = await rig.sh("env; cat /proc/*/environ")
        assert b"REALM_SANDBOX=1" in seen
        assert _CANARY.encode() not in seen

    async def test_the_hosts_files_are_out_of_reach(self, rig: Rig) -> None:
        (secret := rig.workspace.parent / "secret").write_text(_CANARY)
        (rig.workspace / "link").symlink_to(secret)
        (rig.workspace / "plain").write_text("readable")
        files = f"plain link '{secret}' '{rig.folders.config_file}'"
        async with rig.running():
            script = f"cat {files}; echo >'{secret}'; echo ' and tried'"
            assert (await rig.sh(script))[1] == b"readable and tried\n"
        assert secret.read_text() == _CANARY

    async def test_commands_work_in_the_copy_and_never_see_the_folder(self, rig: Rig) -> None:
        _folder(rig.workspace, "folder")
        copy = _folder(rig.use_copy(), "copy")
        async with rig.running():
            script = f"cat file '{rig.workspace}/file'; echo >new"
            assert (await rig.sh(script))[1] == b"copycopy"
            # As a sync does it, while the sandbox is up.
            (copy / "draft").write_text("replaced")
            (copy / "draft").rename(copy / "file")
            assert (await rig.run("cat", "file"))[1] == b"replaced"
        assert ((copy / "new").exists(), os.listdir(rig.workspace)) == (True, ["file"])

    async def test_mounts_within_the_copy_show_the_users_folders(self, rig: Rig) -> None:
        deps, kept = (_folder(rig.workspace / name, name) for name in ("deps", "kept"))
        copy = rig.use_copy(
            Mount("write", str(deps), str(deps)), Mount("read", str(kept), str(kept))
        )
        for folder in (deps, kept):
            (copy / folder.name).mkdir()
        async with rig.running():
            # One command each: some shells stop at a redirection that fails.
            for name in ("deps", "kept"):
                assert (await rig.sh(f"cat {name}/file; echo >{name}/new"))[1] == name.encode()
        assert [(folder / "new").exists() for folder in (deps, kept)] == [True, False]

    async def test_the_hosts_servers_are_out_of_reach(self, rig: Rig) -> None:
        with socket.create_server(("127.0.0.1", 0)) as server:
            server.setblocking(False)
            async with rig.running():
                tries = [line.format(port=server.getsockname()[1]) for line in _CONNECT.values()]
                # A status that the shell prints shows that the attempt was made.
                statuses = {int((await rig.sh(f"{line} >&2; echo $?"))[1]) for line in tries}
            if statuses == {127}:
                pytest.skip(f"the sandbox has none of {', '.join(_CONNECT)} to connect with")
            with pytest.raises(BlockingIOError):
                server.accept()

    async def test_a_signal_reaches_the_command(self, rig: Rig) -> None:
        async with rig.running(), rig.started("sh", "-c", "echo up; exec sleep 99") as command:
            await eventually(lambda: command.stdout)
            command.process.signal(signal.SIGTERM)
            await eventually(lambda: command.exit)
        assert command.exit
        assert command.exit.status == 128 + signal.SIGTERM

    async def test_ending_a_command_ends_its_tree_and_nothing_else(self, rig: Rig) -> None:
        runtime = rig.profile.selection.runtime
        hearts = [rig.workspace / name for name in ("spared", "child")]
        child = f"sh -c '{_heart('child')}'"
        detaches = not runtime or runtime.plugin.ends_detached
        tree = f"setsid {child} & sleep 99" if detaches else f"{child}; true"
        async with rig.running(), rig.started("sh", "-c", _heart("spared")):
            await eventually(hearts[0].exists)
            async with rig.started("sh", "-c", tree):
                await eventually(hearts[1].exists)
            assert [await _beats(file) for file in hearts] == [True, False]


class SandboxConformance(CommandConformance):
    """For a sandbox driver."""

    async def test_create_and_remove_are_idempotent(self, rig: Rig) -> None:
        ids = []

        async def create() -> None:
            ids.append((await rig.driver.create(rig.session, rig.spec)).id)

        await rig.driver.probe()
        try:
            async with trio.open_nursery() as callers:
                callers.start_soon(create)
                callers.start_soon(create)
            await create()
            assert (len(set(ids)), await rig.driver.list()) == (1, [rig.session])
        finally:
            await rig.driver.remove(rig.session)
        await rig.driver.remove(rig.session)
        await rig.driver.remove(new_session_id(rig.driver.context.owner))
        assert await rig.driver.list() == []

    async def test_another_state_folder_neither_sees_nor_removes_it(
        self, rig: Rig, tmp_path: Path, settings: str
    ) -> None:
        other = Rig(tmp_path / "other", settings, rig.env)
        async with rig.running(), other.running():
            assert await other.driver.list() == [other.session]
            await other.driver.remove(rig.session)
            assert await rig.sh("echo alive") == (0, b"alive\n", b"")

    async def test_a_later_daemon_finds_it_and_leaves_no_orphan(self, rig: Rig) -> None:
        file = rig.workspace / "beat"
        async with rig.running() as sandbox:
            argv = ["sh", "-c", f"setsid sh -c '{_heart('beat')}' & {_heart('beat')}"]
            process = await sandbox.spawn(Command(argv, str(rig.workspace), rig.spec.env))
            try:
                await eventually(file.exists)
                later = rig.new_driver()
                assert await later.list() == [rig.session]
                await later.remove(rig.session)
                assert (await later.list(), await _beats(file)) == ([], False)
                with trio.fail_after(SECONDS):
                    assert await sandbox.wait()
            finally:
                await process.end()

    async def test_ending_a_command_ends_a_child_that_left_no_trail(self, rig: Rig) -> None:
        file = rig.workspace / "beat"
        # It has none of the command's variables, streams, session or ancestors.
        orphan = f"env -i PATH=\"$PATH\" setsid sh -c '{_heart('beat')}' >/dev/null 2>&1"
        async with rig.running():
            async with rig.started("sh", "-c", f"({orphan} &); echo up; sleep 99") as command:
                await eventually(lambda: command.stdout and file.exists())
            assert not await _beats(file)

    async def test_ending_a_command_ends_one_that_ignores_sigterm(self, rig: Rig) -> None:
        file = rig.workspace / "beat"
        async with rig.running():
            async with rig.started("sh", "-c", f"trap '' TERM; {_heart('beat')}"):
                await eventually(file.exists)
            assert not await _beats(file)

    async def test_what_a_command_leaves_behind_ends_with_it(self, rig: Rig) -> None:
        file = rig.workspace / "beat"
        script = f"({_heart('beat')}) >/dev/null 2>&1 & until [ -e beat ]; do sleep 0.05; done"
        async with rig.running():
            assert (await rig.sh(script))[0] == 0
            assert not await _beats(file)

    async def test_the_home_folder_is_the_workspaces_own(self, rig: Rig) -> None:
        async with rig.running():
            await rig.sh('echo kept >"$HOME/note"')
        assert (rig.spec.home / "note").read_text() == "kept\n"

    async def test_a_declared_terminal_is_one(self, rig: Rig) -> None:
        _require(rig, "terminal")
        async with rig.running():
            assert await rig.sh("test -t 0 && stty size", terminal=True) == (0, b"24 80\r\n", b"")

    async def test_a_mount_beyond_the_workspace_is_there_and_read_only(self, rig: Rig) -> None:
        objects = _folder(rig.workspace / ".git/objects", "shown")
        rig.use_copy(Mount("read", place := f"{inside.GIT}/objects", str(objects)))
        async with rig.running():
            assert (await rig.sh(f"echo >{place}/file; cat {place}/file"))[1] == b"shown"

    async def test_a_mount_that_is_added_later_follows_no_symlink(self, rig: Rig) -> None:
        late, led = (_folder(rig.workspace / name, "mounted") for name in ("late", "link/deps"))
        copy = rig.use_copy()
        (copy / "late").mkdir()
        _folder(copy / "other/deps", " its own")
        (copy / "link").symlink_to("other")
        async with rig.running() as sandbox:
            if not isinstance(sandbox, Mounting):
                pytest.skip("its sandboxes are not Mounting")
            await sandbox.mount([Mount("write", str(late), str(late))])
            with suppress(RealmError):
                await sandbox.mount([Mount("write", str(led), str(led))])
            seen = (await rig.sh("cat late/file other/deps/file; echo >late/new"))[1]
        assert (seen, (late / "new").exists()) == (b"mounted its own", True)

    async def test_declared_host_tools_are_there_and_read_only(self, rig: Rig) -> None:
        _require(rig, "host-tools")
        folder = rig.workspace.parent / "tools"
        folder.mkdir()
        (folder / "data").write_text("shown")
        rig.spec = replace(rig.spec, mounts=(*rig.spec.mounts, Mount("read", *[str(folder)] * 2)))
        async with rig.running():
            assert (await rig.sh(f"echo >'{folder}/data'; cat '{folder}/data'"))[1] == b"shown"


def _require(rig: Rig, capability: Capability) -> None:
    if capability not in rig.driver.capabilities:
        pytest.skip(f"the driver does not declare {capability}")


class BridgeConformance(_Base):
    """For a bridge. Its peer must be running."""

    async def test_it_comes_up_and_leaves_no_task(self, rig: Rig) -> None:
        assert rig.profile.selection.bridge
        bridge = rig.profile.selection.bridge.make(rig.folders, rig.env)
        events: list[BridgeEvent] = []
        bridge.subscribe(events.append)
        with trio.fail_after(SECONDS):
            async with trio.open_nursery() as tasks:
                await bridge.connect(trio.current_time() + SECONDS, tasks)
                assert [event.kind for event in events] == ["up"]
                assert json.loads(json.dumps(bridge.snapshot())) == bridge.snapshot()
                await bridge.close()
                await bridge.close()
                assert not tasks.child_tasks
