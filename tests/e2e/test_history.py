"""History through the CLI and the SDK, with real commands in the sandbox."""

import os
import shutil
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pexpect
import pytest
from history.project import snapshot
from scaffolding import eventually, put
from user import PROGRAM, refused

import realm


def titles(user):
    return [(one["kind"], one["command"]) for one in user.json("log")["checkpoints"]][::-1]


@pytest.mark.own_daemon
def test_a_deleted_tree_and_a_hard_reset_come_back(user):
    put(user.home / ".gitconfig", "[user]\nname = Test User\nemail = user@example.com\n")
    put(user.project / "src/main.py", "print(1)\n")
    user.host("git init -q; git add .; git commit -qm one; echo wip >>src/main.py; echo x >notes")
    before = snapshot(user.project)
    user.out("git reset -q --hard")
    user.out("ls")
    user.realm("run", "--", "rm", "-rf", "src", "notes")
    refused(user.realm("undo"), "CONFIRMATION_NEEDED", status=1)
    assert b"bring back  src/main.py" in user.realm("undo", "--dry-run").stdout
    assert os.listdir(user.project) == [".git"]
    user.realm("down", "--all")
    for _ in range(2):
        assert user.realm("undo", "--yes").returncode == 0
    after = snapshot(user.project)
    assert [path for path in before if before[path] != after[path]] in ([], [".git/index"])
    assert user.json("status")["state"] == "unbound"
    assert user.json("status")["history_bytes"] > 0


def test_the_log_keeps_commands_and_edits_apart_and_diff_shows_a_patch(user):
    put(user.project / "a", "one\ntwo\n")
    user.realm("run", "--", "sed", "-i", "s/two/\x1b[2J/", "a")
    put(user.project / "mine")
    user.realm("run", "--", "true")
    assert titles(user) == [
        ("start", None),
        ("command", "sed -i 's/two/\x1b[2J/' a"),
        ("edits", None),
    ]
    assert b"\x1b" not in user.realm("log").stdout
    assert user.realm("diff").stdout.decode().splitlines()[1:] == [
        "--- a/a",
        "+++ b/a",
        "@@ -1,2 +1,2 @@",
        " one",
        "-two",
        "+\\x1b[2J",
    ]
    assert b"changed a  +1 -1" in user.realm("diff", "--stat", "2").stdout
    refused(user.realm("diff", "99"), "CHECKPOINT_NOT_FOUND", status=1)
    refused(user.realm("undo", "--yes", "../x"), "PATH_ESCAPE", status=1)


def test_a_terminal_is_asked_and_a_change_meanwhile_stops_the_undo(user):
    user.out("touch a")
    for answer, meanwhile, said in [
        ("n", ":", "Aborted"),
        ("y", "touch b", "LOCK_CONFLICT"),
        ("y", ":", "done"),
    ]:
        with pexpect.spawn(PROGRAM, ["undo"], cwd=user.project, env=user.env) as asking:
            asking.expect("Go ahead")
            user.out(meanwhile)
            asking.sendline(answer)
            asking.expect(said)
    assert os.listdir(user.project) == ["a"]


def test_a_step_beside_another_command_is_mixed_and_one_beside_a_job_is_not(user):
    other = user.start("run", "--", "sh", "-c", "echo began; sleep 99")
    assert other.stdout.readline() == b"began\n"
    user.out("touch a")
    assert b"mixed" in user.realm("undo", "--dry-run").stdout
    user.realm("kill", "1")
    user.realm("run", "--detach", "--", "sleep", "99")
    user.out("touch b")
    assert not user.json("undo", "--dry-run")["step"]["mixed"]


@pytest.mark.own_daemon
@pytest.mark.parametrize("end", ["timeout", "client", "daemon"])
def test_the_work_of_a_command_that_is_cut_short_is_still_its_step(user, end):
    limit = ["--timeout", "1"] if end == "timeout" else []
    running = user.start("run", *limit, "--", "sh", "-c", "touch half; echo; sleep 99")
    running.stdout.readline()
    if end != "timeout":
        os.kill(
            running.pid if end == "client" else user.json("status")["daemon_pid"], signal.SIGKILL
        )
    running.wait()
    eventually(lambda: not user.json("ps")["jobs"])
    assert "touch half" in user.json("undo", "--yes")["step"]["command"]
    assert os.listdir(user.project) == []


def test_a_running_jobs_write_through_mmap_reaches_a_checkpoint(user, box):
    put(user.project / "db", "first")
    code = (
        "import mmap, os, time; m = mmap.mmap(os.open('db', 2), 0); m[:5] = b'again'\n"
        "print(flush=1)\n"
        "while not os.path.exists('/tmp/go'): time.sleep(0.01)\n"
        "m[:5] = b'quiet'; print('x', flush=1); time.sleep(99)"
    )
    job = box.detach([os.path.realpath(sys.executable), "-c", code])["id"]
    eventually(lambda: list(box.logs(job)))
    box.checkpoint()
    box.run(["touch", "/tmp/go"])
    eventually(lambda: b"x" in b"".join(box.logs(job)))
    box.checkpoint()
    assert (user.project / "db").read_text() == "quiet"


def test_without_a_checkpoint_a_command_does_not_run_and_the_message_gets_the_user_out(user):
    user.configure("history.max_files = 3")
    for number in range(5):
        put(user.project / f"data/{number}")
    assert 'exclude = ["/data"]' in refused(user.sh("touch ran"), "HISTORY_TOO_LARGE")
    assert os.listdir(user.project) == ["data"]
    user.configure('history = {max_files = 3, max_file_mb = 1, exclude = ["/data"]}')
    done = user.sh("truncate -s 2M big")
    assert (done.returncode, b"does not cover big" in done.stderr) == (0, True)
    assert b"not covered (excluded): data" in user.realm("log").stdout


@pytest.mark.own_daemon
def test_a_damaged_store_stops_commands_until_it_is_deleted(user):
    user.out("touch a")
    user.realm("down", "--all")
    file = user.workspace_state / "history/history.db"
    file.write_bytes(b"garbage" * 999)
    refused(user.sh("true"), "HISTORY_DAMAGED")
    shutil.rmtree(file.parent)
    user.configure("history.enabled = false")
    assert user.out("touch b; ls") == "a\nb"
    assert (user.project / "b").exists()
    refused(user.realm("undo"), "POLICY_DENIED", status=1)


def test_a_stalled_plan_is_pruned_by_the_idle_daemon_and_its_seal_says_so(user):
    put(user.project / "a")
    plan = user.json("capture-plan")
    assert (plan["paths"], plan["full"]) == (["a"], True)
    (file,) = user.workspace_state.glob(f"capture-plans/{plan['token']}.json")
    os.utime(file, (0, time.time() - 601))
    eventually(lambda: not file.exists())
    message = refused(user.realm("seal", plan["token"]), "PLAN_ABSENT", status=1)
    assert message.startswith("realm: capture plan is absent; re-plan (")
    assert user.json("seal", user.json("capture-plan")["token"])["id"] == 1
    refused(user.realm("seal", "../x"), "SCHEMA_INVALID", status=1)


def test_one_caller_plans_and_seals_while_another_plans_and_prunes(user, box):
    def seal(number):
        put(user.project / "a", str(number))
        return box.seal(box.capture_plan()["token"])["id"]

    with ThreadPoolExecutor(1) as other:
        planning = other.submit(lambda: [box.capture_plan() for _ in range(200)])
        assert [seal(number) for number in range(60)] == list(range(1, 61))
        assert len(planning.result()) == 200


def test_a_harness_resets_a_workspace_by_label_even_after_it_was_deleted(user, box):
    put(user.project / "a", "clean")
    box.checkpoint("clean")
    box.run(["sh", "-c", "echo dirty >a; touch b"])
    user.host('rm -r "$PWD"; mkdir "$PWD"')
    with pytest.raises(realm.RealmError, match="CHECKPOINT_NOT_FOUND") as refusal:
        box.restore("clean")
    assert refusal.value.fix.endswith("realm adopt")
    box.adopt()
    box.restore("clean")
    assert box.run(["sh", "-c", "ls; cat a"]).text == "a\nclean"
    assert box.gc()["evicted"] == 0
    with pytest.raises(realm.RealmError, match="SCHEMA_INVALID"):
        box.checkpoint("7")


def test_an_edit_beside_a_detached_job_is_never_an_agents_to_undo(user, box):
    box.detach(["sleep", "100"])
    put(user.project / "notes", "mine")
    step = box.log()["checkpoints"][0]
    assert (step["command"], step["mixed"]) == (None, False)
    with pytest.raises(realm.RealmError, match="NOTHING_TO_UNDO"):
        box.undo(careful=True)
    assert (user.project / "notes").read_text() == "mine"
