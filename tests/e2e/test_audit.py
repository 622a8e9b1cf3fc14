import json
import os
import shutil
import signal

import pytest
from scaffolding import put
from user import refused


def folder(user):
    return user.workspace_state / "audit"


def test_each_operation_has_an_admission_and_a_result_with_one_id(user):
    put(user.project / ".env", "A=secret")
    user.sh("exit 3")
    user.realm("read", ".env")
    user.realm("down")
    records = user.json("audit")["records"]
    assert [(one["event"], one.get("op") or one["state"]) for one in records] == [
        ("state", "connecting"), ("state", "active"), ("admission", "run"), ("result", "run"),
        ("admission", "read"), ("denial", "read"), ("result", "read"),
        ("admission", "down"), ("state", "stopping"), ("state", "unbound"), ("result", "down"),
    ]  # fmt: skip
    admission, result = records[2:4]
    assert (admission["id"], admission["params"]["argv"][-1]) == (result["id"], "exit 3")
    assert (result["exit_code"], records[6]["code"]) == (3, "CREDENTIAL_PATH_DENIED")
    assert user.json("audit", "verify") == {"ok": True, "records": 11, "torn": False}


def test_no_secret_is_stored_and_no_control_character_is_shown(user, box):
    user.configure('pass_env = ["KEY"]')
    user.realm(
        *("run", "-e", "A=canary-one", "--", "sh", "-c", "touch f", "canary-one", "canary-two"),
        *("--password", "canary3", "https://a:canary4@b", "\x1b]0;x\a\x9b"),
        env={"KEY": "canary-two"},
    )
    assert (user.project / "f").exists()
    box.write("g", "canary5")
    assert b"canary" not in b"".join(file.read_bytes() for file in folder(user).iterdir())
    assert "canary" not in json.dumps(box.log())
    assert user.realm("audit").stdout.decode().replace("\n", "").isprintable()


def test_without_its_admission_nothing_runs_but_a_session_can_still_be_stopped(user):
    user.realm("up")
    shutil.rmtree(place := folder(user))
    place.touch()
    refused(user.sh("touch ran"), "AUDIT_WRITE_FAILED")
    refused(user.realm("write", "ran", input=b""), "AUDIT_WRITE_FAILED", 1)
    assert os.listdir(user.project) == []
    assert user.json("down")["sessions_stopped"] == 1


@pytest.mark.own_daemon
def test_the_log_verifies_after_a_crash_and_not_after_an_edit(user):
    os.kill(user.json("up")["daemon_pid"], signal.SIGKILL)
    user.sh("true")
    assert user.realm("audit", "verify").returncode == 0
    (file,) = folder(user).glob("*.jsonl")
    file.write_bytes(file.read_bytes().replace(b'"true"', b'"nice"'))
    refused(user.realm("audit", "verify"), "AUDIT_BROKEN", 1)


def test_a_cut_log_with_no_head_stays_broken_until_its_folder_is_moved_away(user):
    user.out("true")
    user.realm("down")
    (file,) = folder(user).glob("*.jsonl")
    file.write_bytes(b"".join(file.read_bytes().splitlines(keepends=True)[:3]))
    (folder(user) / "head").unlink()
    user.out("true")
    assert "move that folder away" in refused(user.realm("audit", "verify"), "AUDIT_BROKEN", 1)
    folder(user).rename(user.folder / "evidence")
    user.out("true")
    assert user.json("audit", "verify") == {"ok": True, "records": 2, "torn": False}


def test_long_arguments_take_little_of_the_log(user, box):
    assert box.run(["true", *["\x01" * 4000] * 250]).exit_code == 0
    (file,) = folder(user).glob("*.jsonl")
    assert file.stat().st_size < 20_000
    assert next(box.audit(limit=2))["params"]["argv"][::2] == ["true", "[249 more]"]


def test_follow_prints_what_comes(user):
    user.realm("up")
    follower = user.start("audit", "--follow", "--json", "-n", "1")
    assert json.loads(follower.stdout.readline())["op"] == "up"
    user.sh("true")
    assert [json.loads(follower.stdout.readline())["event"] for _ in range(2)] == [
        "admission",
        "result",
    ]
