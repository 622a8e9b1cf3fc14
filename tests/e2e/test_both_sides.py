"""What happens when the user and the sandbox work on the same thing."""

import os

import pytest
from scaffolding import eventually, put
from user import Nap, refused


def test_every_held_version_is_shown_and_accept_drops_none_unseen(user, box):
    put(user.project / "a", "start\n")
    for number in (1, 2):
        user.at_once(f"echo theirs{number} >a", f"echo mine{number} >a")
    shown = user.realm("review").stdout.decode()
    assert ("+theirs1" in shown, "+theirs2" in shown) == (True, True)
    box.accept()
    assert (user.project / "a").read_text() == "theirs2\n"
    assert ["+theirs1" in one["patch"] for one in box.review()["held"]] == [True]


def test_accept_never_takes_the_users_commit_off_a_branch(user, repo):
    commit = "git commit -q --allow-empty -m"
    assert "git merge" in user.at_once(f"{commit} theirs", f"{commit} mine")
    done = user.realm("accept", "--yes")
    assert (done.returncode, b"1 commit taken off main" in done.stderr) == (1, True)
    assert user.outside("git log --format=%s; git status -s") == "mine\nfirst"


def test_a_stash_and_its_pop_leave_the_users_own_edit_to_what_the_host_runs(user, repo, box):
    user.outside("echo 1 >.mcp.json; git add -A; git commit -qm 1; echo mine >.mcp.json")
    user.out("git stash -q")
    user.out("git stash pop -q")
    assert ((repo / ".mcp.json").read_text(), box.review()["held"]) == ("mine\n", [])


def test_lines_that_both_add_to_a_log_are_all_kept(user, box):
    put(user.project / "app.log", "start\n")
    user.at_once("echo theirs >>app.log", "echo mine >>app.log")
    assert user.out("cat app.log") == user.outside("cat app.log") == "start\nmine\ntheirs"
    assert box.review()["held"] == []


@pytest.mark.parametrize("clear", [": >app.log", "mv app.log old.log; touch app.log", "rm app.log"])
def test_a_jobs_log_goes_on_after_the_user_clears_it(user, box, clear):
    log = put(user.project / "app.log")
    job = box.detach("touch /tmp/say; tail -n +1 -f /tmp/say >>app.log")

    def say(line):
        user.out(f"echo {line} >>/tmp/say")
        eventually(lambda: log.exists() and log.read_text().endswith(f"{line}\n"))

    say("one")
    user.outside(clear)
    say("two")
    say("three")
    box.kill(job["id"])
    assert user.out("cat app.log") == user.outside("cat app.log") == "two\nthree"
    assert box.review()["held"] == []


def test_a_waiting_change_is_told_once_and_arrives_when_the_file_is_closed(user):
    with put(user.project / "a", "old").open("a"):
        assert b"has to wait" in user.sh("echo new >b; mv b a").stderr
        assert user.sh("true").stderr == b""
    eventually(lambda: (user.project / "a").read_text() == "new\n")


def test_a_folder_that_a_command_renames_is_the_same_folder(user):
    for name in ("src/a", "src/b", "src/c", ".env", "node_modules/x"):
        put(user.project / "web" / name, "text")
    inode = (user.project / "web/src").stat().st_ino
    user.out("mkdir apps; mv web apps/site; echo new >apps/site/src/a; rm apps/site/src/b")
    assert (user.project / "apps/site/src").stat().st_ino == inode
    listing = "ls . apps/site/src; cd apps/site; cat src/a node_modules/x .env"
    assert user.outside(listing) == user.out(listing) + "text"
    assert user.outside("cat apps/site/src/*") == "new\ntext"
    assert [one["kind"] for one in user.json("log")["checkpoints"]] == ["command", "start"]


def test_a_job_goes_on_working_in_a_folder_that_the_user_renames(user, box):
    put(user.project / "web/src/a", "text")
    box.detach(f"cd web; touch here; until [ -e go ]; do sleep 0.01; done; cp src/a seen; {Nap()}")
    eventually((user.project / "web/here").exists)
    user.outside("mv web moved; touch moved/go")
    eventually((user.project / "moved/seen").exists)
    assert os.listdir(user.project) == ["moved"]


@pytest.mark.parametrize(
    ("name", "move"), [("conf/tasks.json", ".vscode"), ("conf/hooks/pre-commit", ".git")]
)
def test_a_rename_cannot_make_a_file_one_that_the_host_runs(user, name, move):
    put(user.project / name, "text")
    assert b"CHANGE_HELD" in user.sh(f"mv conf {move}").stderr
    assert not (user.project / name.replace("conf", move)).exists()


def test_nor_take_a_secret_from_under_the_pattern_that_hides_it(user):
    user.configure('files.hide = ["config/prod.yml"]')
    for name in ("prod.yml", "dev.yml", "test.yml"):
        put(user.project / "config" / name, f"canary of {name}")
    user.out("mv config other")
    assert "canary of dev.yml" in (seen := user.out("cat */*.yml"))
    assert "prod" not in seen


def test_a_file_that_is_already_in_the_copy_can_be_shared(user):
    put(user.project / "lock")
    put(user.project / ".env", "KEY=canary")
    user.out("true")
    refused(user.realm("allow", "--share", ".env"), "POLICY_DENIED", 1)
    user.realm("allow", "--share", "lock")
    assert (
        user.outside("""flock lock "$@" run -- sh -c 'flock -n lock echo free; cat .env'""")
        == "KEY="
    )
    assert user.json("status")["shared"] == ["lock"]


def test_the_user_hears_what_becomes_of_an_install_beside_a_job(user, box):
    job = box.detach(str(Nap()))
    assert b"once no job runs" in user.sh("mkdir node_modules; touch node_modules/a").stderr
    put(user.project / "node_modules/b")
    box.kill(job["id"])
    assert b"both made node_modules" in user.sh("true").stderr


def test_the_user_hears_that_secrets_stay_when_their_folders_are_swapped(user):
    for name in ("blue", "green"):
        put(user.project / name / ".env", f"KEY=canary-{name}")
    assert b"have stayed" in user.sh("mv blue t; mv green blue; mv t green").stderr
    assert user.outside("cat blue/.env") == "KEY=canary-blue"
