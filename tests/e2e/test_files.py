import hashlib
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from scaffolding import eventually, put
from user import refused

from realm import RealmError
from realm.wire import MAX_FILE


def code_of(call, *arguments, **options):
    with pytest.raises(RealmError) as caught:
        call(*arguments, **options)
    return caught.value.code


def test_a_write_keeps_the_mode_makes_folders_and_can_be_undone(user, box):
    put(user.project / "run", "old", 0o751)
    box.write("run", "new")
    assert user.realm("write", "a/b/\udcff", input=b"\0\xff", umask=0o027).returncode == 0
    modes = [(user.project / name).stat().st_mode & 0o777 for name in ("run", "a/b", "a/b/\udcff")]
    assert modes == [0o751, 0o750, 0o640]
    assert user.realm("read", "b/\udcff", cwd=user.project, env={}).returncode == 1
    assert user.realm("read", "a/b/\udcff").stdout == b"\0\xff"
    box.undo()
    box.undo()
    assert (os.listdir(user.project), box.read("run")) == (["run"], b"old")


def test_reads_can_be_ranged_are_capped_and_start_no_session(user, box):
    put(user.project / "small", "0123456789")
    part = box.read("small", offset=2, length=3)
    assert (part, part.size, part.hash) == (b"234", 10, hashlib.sha256(b"0123456789").hexdigest())
    assert box.status()["state"] == "unbound"
    os.truncate(put(user.project / "large"), 1 << 32)
    assert code_of(box.read, "large") == "LIMIT_EXCEEDED"
    assert box.read("large", offset=1 << 31, length=MAX_FILE) == bytes(MAX_FILE)
    assert code_of(box.write, "x", bytes(MAX_FILE + 1)) == "LIMIT_EXCEEDED"


def test_no_path_leads_out(user, box):
    outside = put(user.home / "outside", "private")
    user.outside(f"ln -s {outside} absolute; ln -s ../.. up; mkdir d; ln -s ../d/f d/in; touch d/f")
    for path in ("../../outside", "/etc/passwd", "absolute", "up/outside", "d/../../x"):
        assert {code_of(box.read, path), code_of(box.write, path, "x"), code_of(box.ls, path)} == {
            "PATH_ESCAPE"
        }
    assert code_of(box.read, outside) in ("PATH_ESCAPE", "FILE_NOT_FOUND")
    box.write("d/in", "through a link")
    assert (user.project / "d/f").read_text() == "through a link"


def test_a_command_that_swaps_a_folder_for_a_symlink_wins_no_race(user, box):
    put(user.home / "f", "private")
    put(user.project / "d/f", "mine")
    swap = (
        f"import os\nwhile 1: os.rename('d','e'); os.symlink('{user.home}','d'); "
        "os.remove('d'); os.rename('e','d')"
    )
    box.detach(["python3", "-c", swap])
    seen = set()

    def read():
        try:
            seen.add(box.read("d/f").text)
        except RealmError as error:
            seen.add(error.code)
        return seen

    # Only a read that met the symlink shows that the race is on.
    eventually(lambda: read() & {"PATH_ESCAPE", "private"})
    for _ in range(300):
        read()
    assert [job["exit_code"] for job in box.ps()] == [None]
    assert seen <= {"mine", "PATH_ESCAPE", "FILE_NOT_FOUND", "FILE_UNUSABLE"}


def test_the_policy_of_commands_holds(user, repo, box):
    put(repo / ".env", "A=secret")
    user.outside("ln -s .env link; ln .env hard; git config core.hooksPath h")
    for path in (".env", "link", "hard"):
        codes = {
            code_of(box.read, path),
            code_of(box.write, path, ""),
            code_of(box.edit, path, "A", "B"),
        }
        assert codes == {"CREDENTIAL_PATH_DENIED"}
    for path in (
        ".git/config",
        ".git/hooks/x",
        "h/pre-push",
        ".mcp.json",
        "n/.git/config",
        "n/.git",
    ):
        assert code_of(box.write, path, "x") == "POLICY_DENIED"
    assert sorted(os.listdir(repo)) == [".env", ".git", "README", "hard", "link"]
    assert ".env  (hidden)\n.git/\nREADME\n" in user.realm("ls").stdout.decode()


def test_of_writers_who_saw_the_same_file_one_wins(user, box):
    assert code_of(box.write, "n", "0", expect="0" * 64) == "LOCK_CONFLICT"
    seen = box.write("n", "0", expect="")["hash"]

    def write(number):
        try:
            return box.write("n", f"by {number}", expect=seen) and number
        except RealmError as error:
            return error.code

    with ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(write, range(8)))
    (winner,) = set(outcomes) - {"LOCK_CONFLICT"}
    assert box.read("n").text == f"by {winner}"


def test_an_edit_is_exact_and_keeps_the_files_line_endings_and_bytes(user, box):
    (user.project / "f").write_bytes(b"\xef\xbb\xbfa\r\nb\r\nb\xe9\r\n")
    assert {code_of(box.edit, "f", "b", "c"), code_of(box.edit, "f", "z", "c")} == {"EDIT_MISMATCH"}
    box.edit("f", "a\nb", "a\nx\nb")
    box.edit("f", "b", "c", all=True)
    assert box.read("f") == b"\xef\xbb\xbfa\r\nx\r\nc\r\nc\xe9\r\n"


def test_a_fifo_or_a_folder_is_refused_at_once(user, box):
    user.out("mkfifo pipe")
    for path in ("pipe", "."):
        assert {code_of(box.read, path), code_of(box.write, path, "x")} == {"FILE_UNUSABLE"}
    refused(user.realm("read", "absent"), "FILE_NOT_FOUND", 1)


def test_a_write_passes_the_gate(user):
    with user.connect(start=False) as box:
        assert code_of(box.write, "f", "x") == "REALM_UNBOUND"
        user.configure('mode = "advisory"')
        assert "unbound" in box.write("f", "x")["warning"]


@pytest.mark.parametrize("top", ["/tmp", "/var/tmp", "~"])
def test_file_operations_reach_the_sandboxes_own_folders(user, box, top):
    name = f"{top}/{user.folder.name}-report"
    box.run(f"mkdir {name}; echo made >{name}/a")
    assert (box.read(f"{name}/a"), user.realm("ls", name).stdout) == (b"made\n", b"a\n")
    box.write(f"{name}/new/b", "one")
    box.edit(f"{name}/new/b", "one", "two")
    assert box.run(["cat", "b"], cwd=f"{name}/new").text == "two"
    assert not os.path.exists(name.replace("~", str(user.home)))
    assert len(box.log()["checkpoints"]) == 1


def test_a_link_there_leads_neither_to_the_host_nor_round_a_protection(user, box):
    put(user.home / "private", "canary")
    put(user.project / ".env", "KEY=canary")
    box.run(f"ln -s {user.home}/private ~/a; ln -s {user.home}/private /tmp/a; ln -s $PWD /tmp/p")
    assert box.run(["ls", "/tmp/a", "/tmp/p/.env"]).exit_code == 0
    for path in ("~/a", "/tmp/a", "/tmp/p/.env", "/tmp/../etc/passwd", "~/../../../etc/passwd"):
        with pytest.raises(RealmError, match=r"PATH_ESCAPE|FILE_NOT_FOUND|CREDENTIAL"):
            box.read(path)
    with pytest.raises(RealmError, match=r"PATH_ESCAPE|POLICY_DENIED"):
        box.write("/tmp/p/.mcp.json", "{}")


def test_modes_count_as_for_a_command(user, box):
    put(user.project / "fixed", "text", 0o444)
    box.run("echo x >/tmp/closed; mkdir /tmp/locked /tmp/dark; echo x >/tmp/dark/a")
    box.run("chmod 200 /tmp/closed; chmod 555 /tmp/locked; chmod 0 /tmp/dark")
    for script, attempt in [
        ("echo x >fixed", lambda: box.write("fixed", "x")),
        ("cat /tmp/closed", lambda: box.read("/tmp/closed")),
        ("touch /tmp/locked/a", lambda: box.write("/tmp/locked/a", "x")),
        ("cat /tmp/dark/a", lambda: box.read("/tmp/dark/a")),
        ("ls /tmp/dark", lambda: box.ls("/tmp/dark")),
    ]:
        assert user.denied(script)
        with pytest.raises(RealmError, match="Permission denied"):
            attempt()
