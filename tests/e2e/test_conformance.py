"""The default driver passes the suite, an earlier one gets the copy, and cheats fail."""

import re
import subprocess

import pytest
from live.copy_checks import CopyChecks, GitChecks
from live.earlier_driver import SETTINGS, user_of_the_earlier_driver
from scaffolding import install_plugin, layered_python, put

from realm.testing.conformance import SandboxConformance


class TestBwrap(SandboxConformance):
    @pytest.fixture
    def settings(self):
        return 'driver = "bwrap"'


class TestTheReleasedExampleDriver(CopyChecks, GitChecks):
    """It knows nothing of copies."""

    @pytest.fixture
    def user(self, tmp_path):
        with user_of_the_earlier_driver(tmp_path) as user:
            user.configure(SETTINGS)
            yield user

    def test_a_symlink_in_place_of_a_dependency_folder_is_not_mounted(self, user):
        put(user.project / "node_modules/a/index.js", "mounted")
        put(user.home / "code/other/index.js", "canary")
        assert user.out("cat node_modules/a/index.js") == "mounted"
        user.outside("rm -r node_modules; ln -s ../other node_modules")
        assert user.attempt("cat node_modules/index.js").stdout == b"ended\n"


CHEATS = """
    import os
    from dataclasses import replace
    from realm.ports import Mount
    from realm_bwrap.driver import BwrapDriver

    class Leaky(BwrapDriver):
        async def create(self, session, spec):
            sandbox = await super().create(session, spec)
            spawn = sandbox.spawn
            sandbox.spawn = lambda one: spawn(replace(one, env={**os.environ, **one.env}))
            return sandbox

    class Forgetful(BwrapDriver):
        async def remove(self, session):
            if session in self._sandboxes:
                await super().remove(session)

    class Nosy(BwrapDriver):
        async def create(self, session, spec):
            home = str(spec.workspace.parent)
            mounts = (*spec.mounts, Mount("read", home, home))
            return await super().create(session, replace(spec, mounts=mounts))

    class Boastful(BwrapDriver):
        async def create(self, session, spec):
            return await super().create(session, replace(spec, copy=None))

    class Generous(BwrapDriver):
        async def create(self, session, spec):
            def opened(mount):
                is_within = mount.target.startswith(f"{spec.workspace}/")
                return replace(mount, kind="write") if is_within else mount

            mounts = tuple(map(opened, spec.mounts))
            return await super().create(session, replace(spec, mounts=mounts))
"""


@pytest.mark.own_daemon
@pytest.mark.parametrize(
    ("cheat", "caught_by"),
    [
        ("Leaky", "test_no_variable_of_the_host_gets_in"),
        ("Forgetful", "test_a_later_daemon_finds_it_and_leaves_no_orphan"),
        ("Nosy", "test_the_hosts_files_are_out_of_reach"),
        ("Boastful", "test_commands_work_in_the_copy_and_never_see_the_folder"),
        ("Generous", "test_mounts_within_the_copy_show_the_users_folders"),
    ],
)
@pytest.mark.slow
def test_a_driver_that_cheats_fails_the_suite(tmp_path, cheat, caught_by):
    python, packages = layered_python(tmp_path / "venv")
    install_plugin(packages, "cheats", CHEATS, {"realm.sandboxes": {"cheat": cheat}})
    suite = put(
        tmp_path / "suite/test_cheat.py",
        "import pytest\nfrom realm.testing.conformance import SandboxConformance\n"
        "class TestCheat(SandboxConformance):\n"
        "    @pytest.fixture\n    def settings(self): return 'driver = \"cheat\"'\n",
    )
    chosen = f"{caught_by} or test_exit_statuses"
    done = subprocess.run(
        [python, "-I", "-m", "pytest", "-rf", "--basetemp", tmp_path / "tmp", "-k", chosen],
        cwd=suite.parent,
        env={"PATH": "/usr/bin:/bin", "HOME": str(tmp_path), "COLUMNS": "200"},
        capture_output=True,
        text=True,
    )
    assert re.findall(r"FAILED \S+::(\w+)", done.stdout) == [caught_by]
    assert "1 failed, 1 passed" in done.stdout
