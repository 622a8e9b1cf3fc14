"""Each test bounds what it takes, so a limit that failed would not harm the machine."""

import os
from pathlib import Path

import pytest
from scaffolding import eventually
from user import Nap, refused

FORKS = """
import os, time
for _ in range(400):
    try:
        os.fork() or (time.sleep(30), os._exit(0))
    except OSError:
        time.sleep(0.05)
"""


@pytest.fixture
def limited(user):
    if not user.json("up")["limits"]:
        pytest.skip("this account has no cgroups")
    user.realm("down")
    user.configure("[limits]\nmemory_mb = 128\nprocesses = 40\ncpus = 0.5")
    assert user.json("up")["limits"] == {"memory_mb": 128, "processes": 40, "cpus": 0.5}
    return user


def test_a_limit_that_was_set_is_in_force_or_stops_the_start(user):
    defaults = user.json("up")["limits"]
    checks = {one["id"]: one["status"] for one in user.json("doctor")["checks"]}
    if os.access("/sys/fs/cgroup/pids", os.W_OK) or checks["limits"] == "pass":
        assert (checks["limits"], len(defaults)) == ("pass", 2)
    user.configure("[limits]\nprocesses = 100")
    refused(user.sh("true"), "RESTART_NEEDED")
    user.realm("down")
    if defaults:
        assert (defaults["processes"], user.json("up")["limits"]["processes"]) == (4096, 100)
    else:
        assert "cannot enforce processes" in refused(user.sh("true"), "CAPABILITY_MISSING")


@pytest.mark.parametrize(
    ("code", "says"),
    [("b'x' * (400 << 20)", b"memory limit of 128 MB"), (FORKS, b"limit of 40 processes")],
    ids=["memory", "processes"],
)
def test_the_offender_dies_naming_the_limit_and_the_rest_lives(limited, code, says):
    nap, session = Nap(), limited.json("status")["session"]
    limited.realm("run", "-d", "--", "sleep", nap.seconds)
    done = limited.realm("run", "--", "python3", "-c", code)
    assert (done.returncode, says in done.stderr) == (137, True)
    assert (limited.sh("true").stderr, limited.json("status")["session"]) == (b"", session)
    assert nap.pids


def test_what_an_offender_left_behind_is_ended_too(limited):
    nap = Nap()
    assert b"limit of 40" in limited.sh(f"for i in $(seq 60); do {nap} & done; wait").stderr
    eventually(lambda: not nap.pids)


def test_filling_tmp_leaves_room_to_clean_up(limited):
    assert b"No space left" in limited.sh("head -c 300M /dev/zero >/tmp/filler").stderr
    limited.out("rm /tmp/filler")


def test_the_cpu_limit_reaches_the_kernel_and_no_cgroup_is_left(limited):
    name = f"realm-{limited.json('status')['session']}"
    groups = [path for path in Path("/sys/fs/cgroup").rglob(name) if path.is_dir()]
    files = [group / file for group in groups for file in ("cpu.max", "cpu.cfs_quota_us")]
    assert [file.read_text().split()[0] for file in files if file.exists()] == ["50000"]
    limited.realm("down")
    eventually(lambda: not any(group.exists() for group in groups))
