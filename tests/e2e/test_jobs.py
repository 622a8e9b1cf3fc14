"""Which processes end and which live on."""

import pytest
from scaffolding import eventually
from user import Nap, refused


def tree(nap):
    """A child, a `setsid` child, a double-forked one and one that ignores SIGTERM."""
    return f"{nap} & setsid {nap} & (setsid {nap} &); (trap '' TERM; {nap}) & echo up; wait"


@pytest.mark.parametrize("how", ["timeout", "client", "kill"])
def test_ending_a_command_ends_its_whole_tree_and_nothing_else(user, how):
    doomed, detached, background = Nap(), Nap(), Nap()
    user.realm("run", "--detach", "--", "sleep", detached.seconds)
    user.out(f"setsid {background} &")
    limit = ["--timeout", "2"] if how == "timeout" else []
    running = user.start("run", *limit, "--", "sh", "-c", tree(doomed))
    eventually(lambda: len(doomed.pids) == 4)
    if how == "client":
        running.kill()
        eventually(lambda: not doomed.pids)
    elif how == "kill":
        user.realm("kill", "3")
        assert running.wait() == 143
    else:
        assert running.wait() == 124
        assert b"TOOL_TIMEOUT" in running.stderr.read()
    assert (len(doomed.pids), len(detached.pids), len(background.pids)) == (0, 1, 1)


def test_a_command_that_times_out_may_clean_up_first(box):
    done = box.run(["sh", "-c", "trap 'echo tidy; exit' TERM; sleep 99 & wait"], timeout=0.5)
    assert (done.exit_code, done.timed_out, done.stdout) == (124, True, b"tidy\n")


def test_a_background_job_lives_on_with_its_output_kept_and_does_not_hold_the_caller(user):
    server = "(while [ ! -e go ]; do sleep 0.02; done; echo later; echo err >&2; sleep 600) &"
    assert user.out(f"{server} echo now") == "now"
    (job,) = user.json("ps")["jobs"]
    assert (job["state"], job["exit_code"]) == ("background", 0)
    user.out("touch go")
    eventually(lambda: sorted(user.realm("logs", "1").stdout.split()) == [b"err", b"later"])
    assert user.json("kill", "1")["state"] == "killed"
    assert user.json("ps")["jobs"] == []


def test_a_background_job_that_floods_does_not_hold_the_caller(user):
    assert user.sh("yes & exit 4").returncode == 4
    assert eventually(lambda: b"were dropped" in user.realm("logs", "1").stdout[:99])
    assert user.out("echo fine") == "fine"


def test_a_command_killed_by_a_signal_leaves_nothing(user):
    nap = Nap()
    assert user.sh(f"setsid {nap} & sleep 0.1; kill -9 $$").returncode == 137
    assert nap.pids == []


def test_a_detached_job_is_listed_followed_and_remembered(user):
    script = "echo one; while [ ! -e go ]; do sleep 0.02; done; echo two >&2; exit 3"
    assert user.realm("run", "-d", "--", "sh", "-c", script, "\x1b[2J").stdout == b"1\n"
    listing = user.realm("ps").stdout
    assert b"running" in listing
    assert b"\x1b" not in listing
    follower = user.start("logs", "--follow", "1")
    assert follower.stdout.readline() == b"one\n"
    (user.project / "go").touch()
    assert (follower.stdout.read(), follower.wait()) == (b"two\n", 0)
    assert b"exited 3" in user.realm("ps", "--all").stdout


def test_a_detached_job_takes_a_signal_and_a_timeout(box):
    job = box.detach(["sh", "-c", "trap 'echo hup' HUP; echo up; while :; do sleep 0.05; done"])
    eventually(lambda: list(box.logs(job["id"])))
    box.kill(job["id"], signal=1)
    eventually(lambda: b"hup" in b"".join(box.logs(job["id"])))
    timed = box.detach(["sleep", "99"], timeout=0.2)
    list(box.logs(timed["id"], follow=True))
    assert [one["state"] for one in box.ps(all=True)] == ["running", "timed out"]


def test_detaching_a_program_that_is_not_there_fails(user):
    done = user.realm("run", "--detach", "--", "absent-program")
    assert (done.returncode, done.stdout) == (127, b"")
    assert b"command not found" in done.stderr


def test_an_unknown_job_is_an_error(user):
    refused(user.realm("logs", "7"), "JOB_NOT_FOUND", status=1)
    refused(user.realm("kill", "7"), "JOB_NOT_FOUND", status=1)


def test_down_ends_every_job_and_tells_a_waiting_caller(user):
    nap = Nap()
    running = user.start("run", "--", "sh", "-c", tree(nap))
    eventually(lambda: len(nap.pids) == 4)
    assert user.json("down")["sessions_stopped"] == 1
    assert (running.wait(), nap.pids) == (143, [])
    assert b"realm down" in running.stderr.read()


@pytest.mark.own_daemon
@pytest.mark.parametrize(
    "attack",
    [
        "kill -9 -1",
        "kill -9 $PPID; sleep 5",
        "kill -STOP -1",
        "kill -9 1; kill -STOP 1; kill -INT 1; kill $PPID",
        "for f in /proc/1/fd/* /proc/$PPID/fd/*; do head -c 9999999 /dev/urandom >$f; done",
        "prlimit --pid 1 --nofile=1:1; kill -9 -1",
        "prlimit --pid $PPID --fsize=0:0",
        "for i in $(seq 300); do (true &); done",
    ],
)
def test_whatever_a_command_does_to_the_guest_the_next_one_works(user, attack):
    daemon = user.json("up")["daemon_pid"]
    for _ in range(2):
        # Some of these end in an error of Realm's, which `sh` would not accept.
        done = user.start("run", "--", "sh", "-c", f"echo began; {attack}")
        assert done.communicate(timeout=60)[0].startswith(b"began\n")
        assert user.out("echo fine >f; cat f") == "fine"
    assert user.json("status")["daemon_pid"] == daemon


def test_killing_python_by_name_does_not_reach_the_guest(user):
    assert "python" not in user.out("cat /proc/1/comm /proc/1/cmdline /proc/$PPID/cmdline")


def test_a_job_can_be_killed_while_its_caller_is_stuck_on_a_full_pipe(user):
    nap = Nap()
    stuck = user.start("run", "--", "sh", "-c", f"{nap} & head -c 100000 /dev/zero")
    eventually(lambda: [job for job in user.json("ps")["jobs"] if job["exit_code"] == 0])
    user.realm("kill", "1")
    assert (nap.pids, len(stuck.stdout.read()), stuck.wait()) == ([], 100000, 0)
