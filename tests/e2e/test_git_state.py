"""git's state crosses as a unit, and no commit, branch or stash of either side is lost."""

import subprocess

from scaffolding import eventually
from user import Nap

STATE = (
    "git symbolic-ref -q HEAD; git for-each-ref; git stash list; git status -s; git log --oneline"
)


def agree(user, **options):
    assert user.out(STATE, **options) == user.outside(STATE, **options)
    assert user.outside("git fsck --no-dangling 2>&1", **options) == ""


def test_work_on_both_sides_in_turn_beside_an_editor_that_polls(user, repo, box):
    scripts = [
        "echo {n} >f{n}; git add -A; git commit -qm {n}",
        "git checkout -qb b{n}/x; echo {n} >g{n}; git add -A; git commit -qm {n}; git tag t{n}",
        "echo {n} >>README; git stash -q",
        "git rebase -q main; git checkout -q main; git gc -q",
        "git stash pop -q; git commit -qam {n}; git branch -D $(git branch | grep -m1 /x)",
    ]
    box.detach(["sleep", "100"])
    # As editors do, it takes no lock: a lock would make the test's own commands fail.
    poll = "while git --no-optional-locks status >/dev/null 2>&1 || :; do sleep 0.02; done"
    with subprocess.Popen(["sh", "-c", poll], cwd=repo, env=user.env) as editor:
        try:
            for number, script in enumerate(scripts * 2):
                (user.out if number % 2 else user.outside)(f"set -e; {script}".format(n=number))
                agree(user)
        finally:
            editor.kill()
    assert [(one["path"], one["reason"], one["patch"]) for one in box.review()["held"]] == []


def test_an_editors_refresh_of_the_index_is_no_change(user, repo, box):
    (lock := repo / ".git/index.lock").touch()
    user.sh("echo two >README; git commit -qam two")
    assert user.outside("git log --format=%s") == "first"
    lock.unlink()
    user.outside("touch README; git status")
    agree(user)
    assert (user.outside("git log -1 --format=%s"), box.review()["held"]) == ("two", [])


def test_when_both_commit_the_users_stands_and_the_sandboxes_stays_reachable(user, repo, box):
    commit = "git commit -q --allow-empty -m"
    said = user.at_once(f"echo s >>README; git stash -q; {commit} theirs", f"{commit} mine")
    assert "refs/realm/held/heads/main-" in said
    agree(user)
    assert user.outside("git log --format=%s") == "mine\nfirst"
    assert {"theirs", "mine"} < set(
        user.outside("git gc -q --prune=now; git log --all --format=%s").split()
    )
    assert "WIP on main" in user.outside("git log --all --format=%s")


def test_the_users_objects_cannot_be_changed_or_removed(user, repo):
    before = user.outside("find .git/objects -type f | sort | xargs cksum")
    assert user.denied("chmod -R u+w /run/realm/git/objects")
    forge = (
        "o=$(git rev-parse HEAD); d=.git/objects/$(echo $o | cut -c-2); "
        "mkdir -p $d; echo x >$d/${o#??}"
    )
    user.out(f"git repack -qad; {forge}")
    assert b"so it is back" in user.sh("rm -rf .git").stderr
    assert user.outside("find .git/objects -type f | sort | xargs cksum") == before
    agree(user)


def test_a_lock_that_a_killed_git_left_blocks_nothing(user, repo):
    user.out("touch .git/index.lock")
    user.out("git commit -q --allow-empty -m two")
    assert user.outside("git log -1 --format=%s; ls .git | grep lock || :") == "two"


def test_a_rebase_crosses_but_for_its_exec_lines(user, repo, box):
    user.outside("for n in 1 2; do echo $n >README; git commit -qam $n; done")
    user.out("GIT_SEQUENCE_EDITOR='sed -i 1s/pick/edit/' git rebase -qi HEAD~2 2>&1")
    user.outside("git rebase --continue")
    agree(user)
    proof = user.folder / "proof"
    user.out(f"GIT_SEQUENCE_EDITOR='sed -i 1s/pick/edit/' git rebase -qi -x 'touch {proof}' HEAD~2")
    user.host("git rebase --continue")
    assert not proof.exists()
    assert "git-rebase-todo" in str(box.review()["held"])


def test_undo_covers_a_commit_in_a_linked_worktree(user, repo):
    user.outside("git worktree add -q ../linked")
    linked = repo.parent / "linked"
    user.out("echo two >README; git commit -qam two", cwd=linked)
    user.outside("git commit -q --allow-empty -m other")
    agree(user, cwd=linked)
    assert user.realm("undo", "--yes", cwd=linked).returncode == 0
    assert user.outside("git log --format=%s; git status -s", cwd=linked) == "first"
    assert user.outside("git log -1 --format=%s") == "other"
    agree(user, cwd=linked)


def test_a_submodule_works_on_both_sides(user, repo):
    user.outside(
        "git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add ../lib lib;"
        "git commit -qm lib"
    )
    assert (
        user.sh("cd lib; git commit -q --allow-empty -m in; cd ..; git commit -qam x").stderr == b""
    )
    agree(user)
    agree(user, cwd=repo / "lib")


def test_a_commit_of_a_job_arrives_while_it_runs(user, repo, box):
    box.detach(f"for n in $(seq 20); do echo $n >f; git add f; git commit -qm $n; done; {Nap()}")
    # Whenever the host looks, its refs and reflogs have their objects. (`git fsck` lists the
    # objects before it reads the refs, so it would complain beside any git that commits.)
    named = "$(cut -c42-81 .git/logs/HEAD)"
    look = f"git log --format=%s; git rev-list --objects --all {named}"
    eventually(lambda: user.outside(look).startswith("20"))


def test_a_stash_works_in_a_linked_worktree(user, repo):
    user.outside("git worktree add -q ../linked; echo mine >../linked/README")
    there = {"cwd": repo.parent / "linked"}
    assert user.sh("git stash -q", **there).stderr == b""
    agree(user, **there)
    user.out("git stash pop -q", **there)
    assert user.outside("cat README; git stash list", **there) == "mine"
