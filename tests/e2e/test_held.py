"""What the host would run is held, until the user has seen it and settled it."""

import os

import pytest
from scaffolding import eventually, put
from user import Nap, refused

import realm

SETTINGS = ".vscode/settings.json"


def held(box):
    return [one["path"] for one in box.review()["held"]]


def test_it_is_named_counted_and_shown_and_stays_in_force_inside(user):
    done = user.sh(f"mkdir .vscode; printf 'new\\033[2J\\n' >{SETTINGS}; touch free")
    assert (done.returncode, f"{SETTINGS} is held" in done.stderr.decode()) == (0, True)
    user.realm("down")
    assert (os.listdir(user.project), user.json("status")["held"]) == (["free"], 1)
    assert user.out(f"head -c3 {SETTINGS}") == "new"
    shown = user.realm("review").stdout.decode()
    assert ("the host would run it" in shown, "+new\\x1b[2J" in shown) == (True, True)
    assert SETTINGS in user.realm("why").stdout.decode()


def test_accept_asks_applies_only_what_was_shown_and_can_be_undone(user, box):
    user.out(f"mkdir .vscode; echo shown >{SETTINGS}; echo other >.mcp.json")
    refused(user.realm("accept"), "CONFIRMATION_NEEDED", 1)
    shown = box.review([SETTINGS])["fingerprint"]
    user.out(f"echo swapped >{SETTINGS}")
    with pytest.raises(realm.RealmError, match="LOCK_CONFLICT"):
        box.accept([SETTINGS], expect=shown)
    assert user.realm("accept", "--yes", ".vscode").returncode == 0
    assert ((user.project / SETTINGS).read_text(), held(box)) == ("swapped\n", [".mcp.json"])
    box.undo()
    assert (os.listdir(user.project), user.out("ls -A")) == ([], ".mcp.json")
    refused(user.realm("accept", "--yes", "absent"), "NOTHING_HELD", 1)


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("change", ["echo x >.mcp.json", "rm .mcp.json", "ln -sf x .mcp.json"])
def test_reject_gives_commands_the_users_version_again(user, box, change, restart):
    put(user.project / ".mcp.json", "mine")
    user.out(change)
    user.realm("down" if restart else "status")
    assert (held(box), (user.project / ".mcp.json").read_text()) == ([".mcp.json"], "mine")
    box.reject()
    assert (held(box), user.out("cat .mcp.json")) == ([], "mine")


def test_the_users_edit_replaces_it_inside_and_it_stays_held(user, box):
    user.out("echo theirs >.mcp.json")
    put(user.project / ".mcp.json", "mine")
    assert user.out("cat .mcp.json") == "mine"
    assert [one["in_force"] for one in box.review()["held"]] == [False]


def test_one_that_the_sandbox_takes_back_is_no_longer_held(user, box):
    user.out("echo theirs >.mcp.json")
    user.out("rm .mcp.json")
    assert held(box) == []


def test_the_users_own_new_file_is_left_alone_while_a_job_runs(user, box):
    box.detach(f"until [ -e {SETTINGS} ]; do sleep 0.01; done; cp {SETTINGS} seen; {Nap()}")
    put(user.project / SETTINGS, "mine")
    eventually((user.project / "seen").exists)
    assert ((user.project / SETTINGS).read_text(), held(box)) == ("mine", [])


@pytest.mark.parametrize(
    "plant",
    [
        "mkdir conf; echo x >conf/tasks.json; ln -s conf .vscode",
        "mkdir conf; echo x >conf/tasks.json; mv conf .vscode",
        "mkdir -p .VSCode; echo x >.VSCode/Tasks.json",
    ],
)
def test_a_write_is_judged_by_the_tree_that_it_would_leave(user, plant):
    assert b"CHANGE_HELD" in user.sh(plant).stderr
    assert ".vscode" not in user.outside("ls -A").lower()


def test_what_omp_and_opencode_load_from_a_project_is_held(user, box):
    loaded = """
    mcp.json lsp.json .lsp.yml .omp/.mcp.json .omp/settings.json .omp/config.yml .omp/lsp.yaml
    .omp/extensions/a.ts .omp/hooks/pre/a.ts .omp/tools/a.ts .omp/commands/a/index.ts
    .omp/plugins/package.json .opencode/agent/build.md .opencode/modes/a.md .opencode/package.json
    """.split()
    user.out(f"for f in {' '.join(loaded)} .omp/AGENTS.md; do install -D /etc/passwd $f; done")
    assert sorted(held(box)) == sorted(loaded)
    assert user.outside("find . -type f") == "./.omp/AGENTS.md"


def test_a_checkout_of_the_users_branch_is_whole(user, repo, box):
    user.outside(
        f"git checkout -qb other; mkdir .vscode; echo a >{SETTINGS}; git add -A; git commit -qm a;"
        f"git checkout -qb third; echo b >{SETTINGS}; git commit -qam b; git checkout -q main"
    )
    for branch, text in (("other", "a"), ("third", "b"), ("main", "")):
        assert user.sh(f"git checkout -q {branch}").stderr == b""
        assert user.outside(f"git status -s; cat {SETTINGS} 2>&- || :") == text


@pytest.mark.parametrize("user_commits", [False, True])
def test_bytes_do_not_become_the_users_by_way_of_a_commit(user, repo, box, user_commits):
    user.out(
        "git checkout -qb x; echo evil >.mcp.json; git add -A; git commit -qm x; "
        "git checkout -q main"
    )
    planted = user.outside("git rev-parse x")
    user.outside("git branch y $(git commit-tree -p x -m y x^{tree})" * user_commits)
    user.out("git checkout -q x")
    assert not (repo / ".mcp.json").exists()
    assert box.review()["held"][0]["commit"] == planted


def test_held_work_is_never_evicted(user, box):
    user.out("echo theirs >.mcp.json")
    user.realm("down")
    box.gc()
    assert not (user.workspace_state / "copy").exists()
    box.accept()
    assert (user.project / ".mcp.json").read_text() == "theirs\n"
