"""`log`, `diff` and `review` show all that an agent has done."""

import random
import subprocess

import pexpect
import pytest
import servers
from history.project import snapshot
from scaffolding import put
from user import PROGRAM, refused


def said(user, *args):
    done = user.realm(*args)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode()


@pytest.fixture
def steps(user):
    """Steps 2, 3 and 5, and an edit of the user's."""
    put(user.project / "a", "one\n")
    user.out("echo two >>a")
    user.sh("echo new >b; exit 3")
    put(user.project / "mine", "edit\n")
    user.out("echo three >>a; rm b")


def test_a_range_shows_the_net_change_or_each_step(user, steps):
    whole = said(user, "diff", "--since", "1")
    assert [
        line for line in whole.split("\n") if line[:1] in ("+", "-") and line[1] not in "+-"
    ] == [
        "+two",
        "+three",
        "+edit",
    ]
    assert said(user, "diff", "1..5") == said(user, "diff", "1", "5") == whole
    assert said(user, "diff", "2..3", "--stat").split("\n")[1:] == ["  added   b  +1 -0", ""]
    by_step = said(user, "diff", "2..", "--by-step", "--stat").split("\n")
    assert [line[:2] for line in by_step if line[:1].isdigit()] == ["3:", "4:", "5:"]
    assert "3..5" in refused(user.realm("diff", "5", "3"), "SCHEMA_INVALID", 1)
    refused(user.realm("diff", "3", "9"), "CHECKPOINT_NOT_FOUND", 1)
    refused(user.realm("diff", "3", "typo"), "CHECKPOINT_NOT_FOUND", 1)


def test_a_path_finds_the_step_that_changed_it(user, steps):
    user.out("touch other")
    assert said(user, "diff", "a").startswith("5: ")
    assert "-new" in said(user, "diff", "b")
    assert [one["id"] for one in user.json("log", "b")["checkpoints"]] == [5, 3]
    shown = said(user, "log", "-p", "a")
    assert (shown.index("+three") < shown.index("+two"), "new" in shown) == (True, False)
    refused(user.realm("log", "typo"), "CHECKPOINT_NOT_FOUND", 1)


def test_the_log_has_exit_statuses_even_if_the_changes_went_out_earlier(user, steps):
    user.sh("touch early; sleep 0.5; exit 7")
    statuses = [one.get("exit_code") for one in user.json("log")["checkpoints"]]
    assert statuses == [7, 0, None, 3, 0, None]
    assert said(user, "log").split("\n")[1].split()[4] == "7"


def test_renames_are_shown_as_such(user):
    put(user.project / "same", "text\n")
    put(user.project / "edited", "".join(f"line {n}\n" for n in range(20)))
    put(user.project / "gone", "unrelated\n")
    user.out("mv same same2; sed s/7/x/ edited >edited2; rm edited gone; echo other >new")
    assert said(user, "diff", "--stat").split("\n")[1:-1] == [
        "  renamed edited to edited2  +2 -2",
        "  deleted gone  +0 -1",
        "  added   new  +1 -0",
        "  renamed same to same2",
    ]


def test_git_apply_reproduces_a_binary_patch(user):
    start = r"""
        mkdir d; printf 'a\r\nb' >crlf; echo x | tee run gone to-link to-folder d/in >/dev/null
        ln -s run link; : >empty-gone; head -c 300000 /dev/urandom >blob; echo text >to-binary
        echo x >"$(printf 'odd\n\t"\\ \377')"
    """
    user.outside(f"{start}\ncp -a . ../before")
    user.out(
        r"""printf 'a\r\nc' >crlf; chmod +x run; rm -r gone empty-gone to-link to-folder d; : >empty
        ln -s run to-link; ln -sf crlf link; mkdir to-folder; echo y >to-folder/x; echo f >d"""
    )
    user.out(r"""printf 'x\0' >>blob; printf '\0' >to-binary; echo é | tee -a odd*""")
    done = user.realm("diff", "--since", "1", "--binary")
    before = user.project.parent / "before"
    subprocess.run(["git", "apply"], input=done.stdout, cwd=before, env=user.env, check=True)
    assert snapshot(before) == snapshot(user.project)


def test_a_patch_names_what_it_lacks_and_holds_no_secret(user):
    user.configure('history = {include = [".env"]}')
    put(user.project / ".env", "KEY=first-canary\n")
    user.realm("checkpoint")
    put(user.project / ".env", "KEY=second-canary\n")
    done = user.realm("diff", "--since", "1", "--binary")
    assert (done.stdout, b"not in the patch: .env" in done.stderr) == (b"", True)


def test_a_long_diff_is_shown_whole(user):
    values = random.Random(0)
    for name in ("a", "next"):
        put(user.project / name, "".join(f"{values.randrange(120)}\n" for _ in range(30_000)))
    user.out("mv next a; for n in 1 2 3; do seq ${n}000000 ${n}400000 >long$n; done; echo end >z")
    shown = said(user, "diff")
    assert ("not shown" in shown, "+3400000\n" in shown, shown[-5:]) == (False, True, "+end\n")


def test_a_terminal_gets_colour_through_the_pager(user, steps):
    pager = put(user.home / "pager", "#!/bin/sh\necho paged; cat\n")
    pager.chmod(0o755)
    for argv in (["diff"], ["log", "-p"]):
        with pexpect.spawn(
            PROGRAM, argv, cwd=user.project, env=user.env | {"PAGER": str(pager)}
        ) as on:
            shown = on.read()
        assert (b"paged" in shown, b"\x1b[32m+three" in shown) == (True, True)


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("c; c", "2 commits on main"),
        ("git checkout -qb feature; c; c", "2 commits on the new branch feature"),
        ("git checkout -q side; git branch -D main", "branch main deleted (was {main})"),
        ("git branch -D side", "branch side deleted (was {side}), with 2 commits"),
        ("git checkout -q side", "switched from main to side"),
        ("git branch -f side main", "2 commits taken off side (was {side})"),
        ("git commit -q --amend -m x", "1 commit taken off main (was {main}), and 1 put on"),
        ("git tag -d v1; git tag v2", "tag v1 deleted (was {main})"),
        ("echo x >README; git stash -q", "1 stash made"),
        ("echo x >new; git add new", "what is staged changed"),
        ("git init -q sub; cd sub; c", "in sub: 1 commit on the new branch main"),
    ],
)
def test_git_is_put_in_words(user, repo, script, words):
    commit = "c() { git commit -q --allow-empty -m work; }"
    user.outside(f"{commit.replace('work', 'side')}; git tag v1; git checkout -qb side; c; c")
    user.outside("git checkout -q main" + "; git pack-refs --all" * ("-D" in script))
    tips = {name: user.outside(f"git rev-parse --short=7 {name}") for name in ("main", "side")}
    user.out(f"{commit}; {script}")
    # Later changes must not alter what is said of this one.
    user.outside("git commit -q --allow-empty -m later; git pack-refs --all")
    for command in ("diff", "log"):
        assert words.format(**tips) in said(user, command)


@pytest.fixture
def port(tmp_path):
    with servers.files(tmp_path) as port:
        yield port


def test_review_sums_up_what_is_new_since_the_last_look(user, repo, port):
    put(repo / "node_modules/left/index.js")
    user.realm("allow", f"localhost:{port}")
    user.out("echo x >old")
    user.realm("review")
    put(repo / "mine")
    user.out("echo x >new; git add new; git commit -qm 'Add new'; echo x >.mcp.json")
    user.out(f"rm -r node_modules/left; curl -s localhost:{port} >/dev/null")
    user.sh("echo y >README; curl -s https://files.test; exit 1")
    shown = " ".join(said(user, "review").split())
    for part in (
        "Since you last looked",
        "3 steps, of which 1 failed",
        "files 1 added, 1 changed changed README added new git 1 commit on main",
        "Add new dependencies node_modules",
        f"hosts reached localhost:{port} refused files.test:443",
        "held 1 change",
    ):
        assert part in shown
    again = said(user, "review")
    assert ("0 steps" in again, "files.test" in again, ".mcp.json" in again) == (True, False, True)
    assert "added   old" in said(user, "review", "--since", "1")


def test_review_shows_the_sandboxes_net_work_and_none_of_the_users(user, repo, box):
    commit = "git commit -q --allow-empty -m"
    box.run("echo reviewed >seen")
    box.review(seen=True)
    box.undo(careful=True)
    box.run(f"git mv README moved; {commit} first-of-two")
    user.outside(f"{commit} mine")
    box.run(f"{commit} second-of-two; touch dropped kept")
    box.undo(["dropped"])
    refused(user.realm("log", "/etc"), "PATH_ESCAPE", 1)
    found = box.review(summary=True)["summary"]
    assert {row["path"]: row["change"] for row in found["paths"]} == {
        "kept": "added", "moved": "renamed", "seen": "deleted"
    }  # fmt: skip
    subjects = [commit["subject"] for change in found["git"] for commit in change["commits"]]
    assert (subjects, found["refusals"]) == (["first-of-two", "second-of-two"], [])


def test_review_still_names_what_an_evicted_step_changed(user, box):
    user.configure("history.max_store_mb = 3")
    box.review(seen=True)
    box.run("echo x >planted")
    for _ in range(6):
        box.run("head -c 1M /dev/urandom >data")
    box.gc()
    shown = said(user, "review")
    assert ("7 steps" in shown, "planted" in shown, "did not fit" in shown) == (True, True, True)
    said(user, "diff", "--since", shown.partition("--since ")[2].split()[0])
