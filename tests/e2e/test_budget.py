"""The history keeps within `max_store_mb`, and `gc` frees space wherever there is some to free."""

import pytest
from scaffolding import eventually, put
from user import refused

pytestmark = pytest.mark.slow

REWRITE = "head -c 1M /dev/urandom >data"


def test_the_budget_holds_at_once_and_the_newest_step_can_be_undone(user, box):
    user.configure("history.max_store_mb = 6")
    box.run(REWRITE)
    labelled = (user.project / "data").read_bytes()
    box.checkpoint("kept")
    for _ in range(12):
        before = (user.project / "data").read_bytes()
        box.run(REWRITE)
    eventually(lambda: box.status()["history_bytes"] <= 6 << 20)
    assert 3 < len(box.log()["checkpoints"]) < 7
    box.undo()
    assert (user.project / "data").read_bytes() == before
    box.restore("kept")
    assert (user.project / "data").read_bytes() == labelled


def test_a_step_that_is_larger_than_the_budget_stays_and_realm_says_so(user):
    user.configure("history.max_store_mb = 1")
    user.outside("head -c 3M /dev/urandom >data; cp data ../data")
    user.out("rm data")
    put(user.project / "edit")
    eventually(lambda: b"max_store_mb is 1" in user.sh("true").stderr)
    assert user.realm("undo", "--yes").returncode == 0
    user.outside("cmp data ../data")


def test_a_label_can_be_removed(user):
    user.realm("checkpoint", "-m", "old")
    assert user.realm("checkpoint", "--remove", "old").returncode == 0
    assert [one["label"] for one in user.json("log")["checkpoints"]] == [None]
    refused(user.realm("checkpoint", "--remove", "old"), "CHECKPOINT_NOT_FOUND", 1)


@pytest.mark.own_daemon
@pytest.mark.parametrize("stop", ['"$@" down --all', "true"])
def test_gc_covers_every_workspace_on_a_full_disk(user, stop):
    (disk := user.state.parent).mkdir()
    (other := user.project.parent / "other").mkdir()
    said = user.nested(
        f"mount -t tmpfs -o size=80m tmpfs {disk}",
        f"""for place in . {other}; do
            for n in 1 2 3 4; do "$@" -C $place run -- sh -c 'head -c 3M /dev/urandom >data'; done
            "$@" -C $place run -- rm data; "$@" -C $place run -- touch last
        done
        "$@" -C {other} down >/dev/null; {stop} >/dev/null
        sed -i 's/"max_store_mb": *4096/"max_store_mb":2/' {user.state}/workspaces/*/workspace.json
        cat /dev/zero >{disk}/filler 2>&-
        cd /; "$@" gc --all | cut -d' ' -f1; df --output=avail -m {disk} | tail -1
        "$@" -C {other} undo --yes | head -1""",
    )
    verb, free, *undone = said.split()
    assert verb == "evicted", said
    assert (int(free) > 20, undone[-1]) == (True, "last"), said
