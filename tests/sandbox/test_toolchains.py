import socket

import pytest
from scaffolding import put, script

from realm.folders import within
from realm.ports import Mount
from realm.sandbox import system
from realm.sandbox.toolchains import Toolchains
from realm.workspace.stamps import FileStamps
from realm.workspace.state import state_folder


@pytest.fixture
def toolchains(home, workspace, folders):
    def toolchains(*path):
        env = {"PATH": ":".join(str(home / entry) for entry in path)}
        found = Toolchains(str(workspace), env, folders, FileStamps())
        found.add_path()
        shown = [mount.target for mount in found.mounts if mount.kind == "read"]
        found.files = {
            str(file.relative_to(home))
            for file in home.rglob("*")
            if not file.is_dir() and any(within(str(file), folder) for folder in shown)
        }
        return found

    return toolchains


@pytest.mark.parametrize(
    ("on_path", "needed", "private"),
    [
        (
            ".cargo/bin",
            ".cargo/bin/rustup .rustup/settings.toml .rustup/toolchains/stable/bin/rustc",
            ".cargo/credentials.toml .cargo/config.toml .cargo/registry/x",
        ),
        (
            ".pyenv/shims",
            ".pyenv/shims/python .pyenv/version .pyenv/libexec/pyenv .pyenv/versions/3/bin/python",
            ".pyenv/.git/config .pyenv/cache/x",
        ),
        (
            ".nvm/versions/node/v20/bin",
            ".nvm/versions/node/v20/bin/node .nvm/versions/node/v20/lib/node_modules/npm/cli.js",
            ".nvm/versions/node/v20/etc/npmrc .npmrc",
        ),
        (
            "conda/bin",
            "conda/bin/conda conda/conda-meta/history conda/ssl/cacert.pem conda/lib/libz.so",
            "conda/.condarc conda/conda-meta/state conda/pkgs/urls.txt conda/envs/other/x "
            "conda/etc/conda/activate.d/env_vars.sh",
        ),
        (
            ".local/bin",
            ".local/bin/uv .local/share/uv/python/cpython/bin/python .local/lib/python3/x.py",
            ".local/share/uv/credentials/credentials.toml .local/share/keyrings/login",
        ),
        (
            ".asdf/shims",
            ".asdf/shims/node .asdf/installs/nodejs/20/bin/node .asdf/installs/jq/1/jq",
            ".asdf/installs/nodejs/20/etc/npmrc .asdf/installs/python/3/pip.conf",
        ),
        ("other/.local/bin", "other/.local/bin/tool", "other/.local/share/keyrings/login"),
        ("code/o/api/bin", "code/o/api/bin/cli", "code/o/.git/HEAD code/o/api/lib/app/.env"),
        ("scripts", "scripts/tool", "scripts/share/notes"),
        ("venv/bin", "venv/pyvenv.cfg venv/bin/pytest venv/lib/x.py", "venv/pip.conf"),
        ("bin", "bin/tool", "bin/.env bin/sub/.env lib/notes.txt share/photo.jpg"),
        ("go/bin", "go/bin/gopls", "go/src/other/main.go"),
        ("code/other/bin", "code/other/bin/cli", "code/other/.git/HEAD code/other/lib/source.py"),
        ("Downloads", "", "Downloads/.netrc Downloads/taxes/2026.pdf"),
    ],
)
def test_a_toolchain_comes_without_what_lives_beside_it(home, toolchains, on_path, needed, private):
    for name in f"{needed} {private}".split():
        script(home / name, "")
    assert toolchains(on_path).files == set(needed.split())


def test_rustup_is_told_where_its_toolchains_are(home, toolchains):
    script(home / ".cargo/bin/rustup", "")
    put(home / ".rustup/settings.toml")
    assert toolchains(".cargo/bin").variables == {"RUSTUP_HOME": str(home / ".rustup")}


@pytest.mark.parametrize("entry", [".", "code"])
def test_a_parent_of_the_workspace_on_path_shows_only_its_programs(home, toolchains, entry):
    script(home / entry / "tool", "")
    put(home / entry / "notes.txt")
    assert {name.rpartition("/")[2] for name in toolchains(entry).files} == {"tool"}


def test_a_link_brings_in_the_environment_of_its_program(home, toolchains):
    tool = script(home / "pipx/venvs/black/bin/black", "")
    put(home / "pipx/venvs/black/pyvenv.cfg")
    put(home / "pipx/venvs/black/lib/black.py")
    put(home / "pipx/venvs/other/lib/other.py")
    (home / ".local/bin").mkdir(parents=True)
    (home / ".local/bin/black").symlink_to(tool)
    (home / ".local/bin/key").symlink_to(put(home / ".ssh/work"))
    shown = {name for name in toolchains(".local/bin").files if not name.startswith(".local/bin")}
    assert shown == {f"pipx/venvs/black/{n}" for n in ("bin/black", "pyvenv.cfg", "lib/black.py")}


def test_links_that_a_sandbox_could_plant_bring_in_nothing(home, workspace, toolchains):
    script(home / "private/bin/python", "")
    put(home / "private/lib/plans.txt")
    (workspace / ".venv/bin").mkdir(parents=True)
    (workspace / ".venv/bin/python").symlink_to(home / "private/bin/python")
    (workspace / "bin").symlink_to(home / "private/bin")
    (home / "via").symlink_to(workspace / "bin")
    assert toolchains("code/project/.venv/bin", "code/project/bin", "via").files == set()


def test_the_python_behind_the_projects_venv_is_shown(home, workspace, toolchains):
    script(home / "pythons/3.12/bin/python3.12", "")
    put(home / "pythons/3.12/lib/python3.12/os.py")
    (workspace / ".venv/bin").mkdir(parents=True)
    (workspace / ".venv/bin/python").symlink_to(home / "pythons/3.12/bin/python3.12")
    assert toolchains().files == {
        "pythons/3.12/bin/python3.12",
        "pythons/3.12/lib/python3.12/os.py",
    }


def test_a_socket_beside_a_program_stays_out(home, toolchains, monkeypatch):
    monkeypatch.chdir(script(home / "bin/tool", "").parent)
    with socket.socket(socket.AF_UNIX) as agent:
        agent.bind("agent")
        assert toolchains("bin").files == {"bin/tool"}


def test_a_private_folder_is_covered_only_where_it_would_show():
    usr, tool = Mount("read", "/usr", "/usr"), Mount("read", "/usr/home/bin", "/usr/home/bin")
    wanted = [
        tool,
        Mount("hide", "/home/me"),
        Mount("hide", "/usr/home"),
        Mount("read", "/usr/lib", "/usr/lib"),
        usr,
    ]
    assert system.arrange(wanted) == (usr, Mount("hide", "/usr/home"), tool)


def test_a_link_in_another_workspace_brings_in_nothing(home, folders, toolchains):
    state_folder(folders, str(home / "other")).mkdir(parents=True)
    put(home / "other/.venv/pyvenv.cfg")
    put(home / "private/share/doc.txt")
    (home / "other/.venv/bin").mkdir()
    (home / "other/.venv/bin/z").symlink_to(script(home / "private/bin/tool", ""))
    assert not [name for name in toolchains("other/.venv/bin").files if "private" in name]


def test_a_linked_local_folder_keeps_its_data_private(home, toolchains):
    script(home / "disk/bin/tool", "")
    put(home / "disk/share/keyrings/login")
    (home / ".local").symlink_to("disk")
    assert toolchains(".local/bin").files == {"disk/bin/tool"}
