"""A workspace inside a project takes that project's restrictions, and none of its grants."""

import pytest
from scaffolding import put
from user import refused

from realm import RealmError


def trust(user, text, folder="."):
    put(user.project / folder / "realm.toml", text)
    assert user.realm("-C", folder, "trust", "--yes").returncode == 0


def run_in(user, folder, script, **options):
    return user.realm("-C", folder, "run", "--", "sh", "-c", f"{script}; echo ran", **options)


def settings_in(user, folder):
    return {one["key"]: one["value"] for one in user.json("-C", folder, "config")["settings"]}


@pytest.mark.parametrize("is_repository", [True, False])
def test_hidden_and_read_only_paths_hold_whatever_the_inner_file_says(user, is_repository):
    user.outside("git init -q" * is_repository)
    for name in ("prod.yml", "a.sql", "golden/a", "a.lock", "free"):
        put(user.project / "tests" / name, f"{name} ")
    trust(
        user, '[files]\nhide = ["tests/prod.yml", "*.sql"]\nread_only = ["tests/golden", "*.lock"]'
    )
    trust(user, '[files]\nhide = ["!*.sql"]\nread_only = ["!*.lock"]', "tests")
    run_in(user, "tests", "for f in golden/a a.lock free; do echo x >$f; done")
    script = "cat *.yml *.sql golden/a a.lock free"
    assert run_in(user, "tests", script).stdout == b"golden/a a.lock x\nran\n"


def test_a_restriction_that_comes_later_counts_from_the_next_command(user):
    put(user.project / "tests/prod.yml", "secret ")
    assert run_in(user, "tests", "cat prod.yml").stdout == b"secret ran\n"
    trust(user, '[files]\nhide = ["prod.yml"]')
    assert run_in(user, "tests", "cat prod.yml").stdout == b"ran\n"


def test_limits_shell_mode_and_driver_hold(user):
    strict = 'shell = false\nmode = "fail-closed"\ndriver = "bwrap"\n'
    trust(user, strict + "limits = {memory_mb = 900, processes = 500}")
    loose = 'shell = true\nmode = "advisory"\ndriver = "libpod"\n'
    trust(user, loose + "limits = {memory_mb = 2000, processes = 200}", "tests")
    found = settings_in(user, "tests")
    keys = "shell", "mode", "driver", "limits.memory_mb", "limits.processes"
    assert [found[key] for key in keys] == [False, "fail-closed", "bwrap", 900, 200]


def test_a_line_of_shell_is_refused_inside_too(user):
    trust(user, "shell = false")
    (user.project / "tests").mkdir()
    with user.connect(user.project / "tests") as box:
        with pytest.raises(RealmError, match="SHELL_NOT_ALLOWED"):
            box.run("true")
        assert box.run(["true"]).exit_code == 0


def test_grants_are_not_inherited(user):
    put(user.project / "tests/a.key", "exposed ")
    put(user.home / "lib/a", "shown ")
    files = '[files]\nexpose = ["*.key"]\nread_only = ["~/lib"]\n'
    trust(user, f'pass_env = ["TOKEN"]\n{files}[network]\nallow = ["localhost:1"]')
    script, env = f"cat $(find -name a.key) {user.home}/lib/a; printf %s $TOKEN", {"TOKEN": "given"}
    assert run_in(user, ".", script, env=env).stdout == b"exposed shown givenran\n"
    assert run_in(user, "tests", script, env=env).stdout == b"ran\n"
    assert settings_in(user, "tests")["network.allow"] == []


@pytest.mark.parametrize(
    "folder", [".git", ".git/hooks", ".claude/skills/x", "hooks", "docs", "docs/api", "gen1/a"]
)
def test_a_protected_folder_cannot_be_the_workspace(user, repo, folder):
    user.outside(f"mkdir -p {folder}; git config core.hooksPath hooks")
    trust(user, '[files]\nread_only = ["docs", "gen*/"]')
    assert f"realm -C {repo}" in refused(run_in(user, folder, "touch made"), "WORKSPACE_REFUSED")


def test_the_projects_hooks_and_settings_in_the_folder_stay_protected(user, repo):
    user.outside(
        "mkdir -p tools/hooks; git config core.hooksPath tools/hooks; "
        "touch tools/rc tools/mcp.json; git config include.path ../tools/rc; "
        "ln -s tools/mcp.json .mcp.json"
    )
    done = run_in(user, "tools", "for f in hooks/pre-commit rc mcp.json free; do echo x >$f; done")
    assert (done.stdout, user.outside("find tools -type f -size +0")) == (b"ran\n", "tools/free")
