import os

import pytest
from scaffolding import put

from realm.folders import Folders
from realm.kernel.errors import RealmError
from realm.sandbox import installation
from realm.workspace import location


def test_the_workspace_is_the_choice_then_the_work_tree_then_the_folder(
    workspace, folders, monkeypatch
):
    (workspace / "src").mkdir()
    monkeypatch.chdir(workspace / "src")
    assert location.locate(None, folders) == str(workspace / "src")
    put(workspace / ".git", "gitdir: elsewhere")
    assert location.locate(None, folders) == str(workspace)
    assert location.locate(".", folders) == str(workspace / "src")


def test_a_repository_of_dotfiles_is_not_the_enclosing_work_tree(
    home, workspace, folders, monkeypatch
):
    (home / ".git").mkdir()
    monkeypatch.chdir(workspace)
    assert location.locate(None, folders) == str(workspace)


@pytest.mark.parametrize(
    ("path", "why"),
    [
        ("/", "system folder"),
        ("/usr", "system folder"),
        ("/etc", "system folder"),
        ("/proc/sys", "system folder"),
        (".", "is your home folder"),
        ("..", "holds your home folder"),
        (".config", "holds Realm's settings"),
        (".local", "holds Realm's state"),
        (".local/state/realm/workspaces", "part of Realm's state"),
    ],
)
def test_folders_that_can_never_be_a_workspace(home, folders, path, why):
    (home / ".config").mkdir()
    (home / ".local/state/realm/workspaces").mkdir(parents=True)
    with pytest.raises(RealmError, match=f"{why}.*WORKSPACE_REFUSED"):
        location.check(os.path.realpath(home / path), folders)


def test_a_project_that_the_settings_are_linked_into_is_refused(home, workspace, folders):
    (home / ".config/realm").mkdir(parents=True)
    (home / ".config/realm/config.toml").symlink_to(put(workspace / "realm/config.toml"))
    with pytest.raises(RealmError, match="holds Realm's settings"):
        location.check(str(workspace), folders)


def test_a_project_that_holds_a_link_on_the_way_to_the_state_is_refused(home, workspace):
    (workspace / "link").symlink_to(home / "elsewhere")
    folders = Folders({"HOME": str(home), "REALM_HOME": str(workspace / "link")})
    with pytest.raises(RealmError, match="holds a symlink"):
        location.check(str(workspace), folders)


def test_a_relative_realm_home_is_invalid():
    with pytest.raises(RealmError, match="SCHEMA_INVALID"):
        Folders({"REALM_HOME": "state"})


def test_a_symlink_loop_ends(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    assert location.trace(str(tmp_path / "loop/x"))[0] == {str(tmp_path / "loop"): "loop"}


def test_only_the_outermost_part_of_an_installation_in_the_workspace_is_protected(workspace):
    python = put(workspace / "tools/venv/bin/python")
    paths = ["/usr/lib", str(workspace / "tools/venv"), str(python)]
    assert installation.protected(
        str(workspace), paths, [str(workspace / "tools/venv/absent.zip")]
    ) == (str(workspace / "tools/venv"),)


def test_an_installation_that_cannot_be_protected_is_refused(home, workspace):
    put(home / "venv/pyvenv.cfg")
    (home / "venv/lib").mkdir()
    (workspace / "link").symlink_to(home / "venv")
    for folder, path in [
        (workspace, workspace),
        (workspace, workspace / "link"),
        (home / "venv/lib", home / "venv"),
    ]:
        with pytest.raises(RealmError, match="WORKSPACE_REFUSED"):
            installation.protected(str(folder), [str(path)], [])
