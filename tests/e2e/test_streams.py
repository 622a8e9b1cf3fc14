"""Statuses, bytes and pipes behave as they do outside."""

import os
import random
import signal
import subprocess

import pytest
from scaffolding import eventually, put, script
from user import Nap, memory_mb, refused


def test_exit_statuses_are_a_shells(user):
    put(user.project / "data", "x")
    put(user.project / "no-shebang", "exit 7", 0o755)
    put(user.project / "bad-shebang", "#!/absent\n", 0o755)
    for argv, status in [
        (["true"], 0),
        (["sh", "-c", "exit 255"], 255),
        (["sh", "-c", "kill -9 $$"], 137),
        (["sh", "-c", "kill -INT $$"], 130),
        (["absent-program"], 127),
        (["./bad-shebang"], 127),
        (["./data"], 126),
        (["/usr"], 126),
        (["./no-shebang"], 7),
    ]:
        assert user.realm("run", "--", *argv).returncode == status, argv


def test_arguments_arrive_as_they_were_given(user):
    args = [b"", b"a b", b"$(touch x)", b"--help", b"\xff\n\x1b", b"--", b"x" * 100_000]
    for form in (["run", "--"], ["run", "--timeout", "50", "--"]):
        for locale in ("C.UTF-8", "C"):
            done = user.realm(*form, "printf", r"%s\0", *args, env={"LANG": locale})
            assert done.stdout.split(b"\0")[:-1] == args


def test_a_program_name_cannot_write_to_the_terminal(user):
    assert b"\\x1b[2J: command not found" in user.realm("run", "--", "\x1b[2J").stderr


def test_every_byte_survives_all_three_streams(user):
    data = random.Random(1).randbytes(20_000_003)
    done = user.realm("run", "--", "tee", "/dev/stderr", input=data)
    assert done.stdout == data
    assert done.stderr == data
    (user.folder / "in").write_bytes(data)
    assert user.host('"$@" run -- cat <../../../in | cmp - ../../../in').returncode == 0


def test_merged_streams_keep_their_order(user):
    done = user.sh("for i in $(seq 200); do echo o$i; echo e$i >&2; done", stderr=subprocess.STDOUT)
    assert done.stdout.decode().split() == [f"{s}{i}" for i in range(1, 201) for s in "oe"]


def test_output_streams_and_input_is_answered_while_the_command_runs(user):
    cat = user.start("run", "--", "cat", stdin=subprocess.PIPE, bufsize=0)
    for line in (b"one\n", b"two\n"):
        cat.stdin.write(line)
        assert cat.stdout.readline() == line
    cat.stdin.close()
    assert cat.wait() == 0


def test_a_slow_reader_holds_the_command_back_in_flat_memory(user):
    writer = user.start("run", "--", "sh", "-c", "head -c 300000000 /dev/zero; touch done")
    writer.stdout.read(1)
    assert user.out("sleep 0.5; ls") == ""
    total = 1
    while total < 290_000_000:
        total += len(writer.stdout.read(1 << 20))
    assert memory_mb(writer.pid) < 40
    assert total + len(writer.stdout.read()) == 300_000_000


def test_a_closed_pipe_ends_the_writer_quietly(user):
    done = user.host('"$@" run -- yes | head -1; echo ${PIPESTATUS[0]}')
    assert (done.stdout, done.stderr) == ("y\n141\n", "")


def test_output_that_cannot_be_written_is_a_failure(user):
    with open("/dev/full", "wb") as full:
        refused(user.sh("echo lost", stdout=full), "DISK_FULL")


@pytest.mark.parametrize("loop", ["seq 6 | LOOP", "seq 6 >../list; LOOP <../list"])
def test_a_command_takes_only_the_input_that_it_reads(user, loop):
    body = """while read a; do "$@" run -- true; "$@" run -- sh -c "read b; echo $a-\\$b"; done"""
    assert user.host(loop.replace("LOOP", body)).stdout == "1-2\n3-4\n5-6\n"


def test_closed_standard_streams_do_no_harm(user):
    assert user.host('"$@" run -- sh -c "cat; echo x; exit 3" <&- >&- 2>&-').returncode == 3


def test_the_callers_folder_and_umask_apply(user):
    (user.project / ".git").mkdir()
    (user.project / "a b").mkdir()
    assert user.out("pwd; touch ../f", cwd=user.project / "a b", umask=0o027).endswith("/a b")
    assert (user.project / "f").stat().st_mode & 0o777 == 0o640
    assert user.realm("-C", user.project, "run", "pwd", cwd="/").stdout.strip() == bytes(
        user.project
    )


def test_a_command_starts_with_default_signals_and_three_descriptors(user):
    status = user.realm("run", "--", "grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status").stdout
    # The C library keeps signals 32 and 33 for itself.
    assert [int(mask, 16) & 0x7FFFFFFF for mask in status.split()[1::2]] == [0, 0]
    assert user.realm("run", "--", "ls", "/proc/self/fd").stdout.split() == [b"0", b"1", b"2", b"3"]


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP", "USR1"])
def test_a_signal_reaches_the_command(user, name):
    script(user.project / "trap", f"trap 'echo caught; exit 9' {name}; echo up; sleep 99 & wait")
    running = user.start("run", "--", "./trap")
    running.stdout.readline()
    running.send_signal(signal.Signals[f"SIG{name}"])
    assert (running.stdout.read(), running.wait()) == (b"caught\n", 9)


def test_stopping_the_client_stops_the_command(user):
    nap = Nap()
    # Through sh, so that the client and its forks do not look like the sleep.
    running = user.start("run", "--", "sh", "-c", f"exec {nap}", process_group=0)
    (pid,) = eventually(lambda: nap.pids)

    def state():
        with open(f"/proc/{pid}/stat") as file:
            return file.read().split()[2]

    running.send_signal(signal.SIGTSTP)
    os.waitid(os.P_PID, running.pid, os.WSTOPPED)
    eventually(lambda: state() == "T")
    running.send_signal(signal.SIGCONT)
    assert eventually(lambda: state() == "S")


def test_a_file_on_stdin_can_be_read_in_part_but_not_written(user):
    script = """seq 3 >../f; ("$@" run -- sh -c 'head -n1; echo x >>/dev/stdin'; cat) <../f"""
    assert user.host(script).stdout.split()[:3] == ["1", "2", "3"]
    assert (user.project.parent / "f").read_text() == "1\n2\n3\n"


def test_a_workspace_entered_through_a_symlink_has_that_path_too(user):
    user.out("echo seen >f")
    (user.home / "link").symlink_to("code")
    assert user.host('cd ~/link/project; "$@" run -- cat "$PWD/f"').stdout == "seen\n"
