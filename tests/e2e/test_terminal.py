"""Commands on a real terminal, typed into a real shell."""

import termios
from pathlib import Path

import pexpect
import pytest
from scaffolding import eventually, put
from user import PROGRAM, Nap


class Screen(pexpect.spawn):
    def type(self, line, expected):
        self.sendline(line)
        self.expect(expected)

    def in_line_mode(self):
        return bool(termios.tcgetattr(self.child_fd)[3] & termios.ICANON)


def has_the_terminal(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    group, foreground = fields[2], fields[5]
    return group == foreground


@pytest.fixture
def shell(user):
    """An interactive shell on the host. dash, since bash would mend a terminal left raw."""
    (user.folder / "bin").mkdir()
    (user.folder / "bin/realm").symlink_to(PROGRAM)
    env = user.env | {"PS1": "host> ", "PATH": f"{user.folder}/bin:{user.env['PATH']}"}
    screen = Screen("sh", ["-i"], cwd=user.project, env=env, dimensions=(31, 101), timeout=20)
    screen.delaybeforesend = None
    screen.expect("host> ")
    yield screen
    screen.close(force=True)


def test_bash_inside_has_job_control_resizes_and_survives_ctrl_c(user, shell):
    nap = Nap()
    shell.type("SHELL=/bin/bash realm shell", r"@realm.*\$ |bash-.*\$ ")
    shell.type("tty; stty size", r"/dev/pts/\d+\r\n31 101")
    shell.setwinsize(40, 120)
    shell.type("until [ \"$(stty size)\" = '40 120' ]; do :; done; echo re''sized", "resized")

    shell.sendline(str(nap))
    eventually(lambda: nap.pids)
    shell.sendcontrol("z")
    shell.expect("Stopped")
    shell.type("bg; jobs", "Running")
    shell.sendline("fg")
    eventually(lambda: has_the_terminal(*nap.pids))
    shell.sendintr()
    # bash discards what it has read of a line when it handles an interrupt.
    shell.expect(r"\^C(?s:.*)\$ ")
    assert not nap.pids
    shell.type("echo still-$((6*7))", "still-42")
    shell.type("exit 5", "host> ")
    shell.type("echo status=$?", "status=5")
    assert shell.in_line_mode()


def test_ctrl_z_suspends_to_the_outer_shell_and_fg_resumes(shell):
    shell.type("realm run -- sh -c 'echo u\"\"p; read x; echo got-$x'", "up")
    shell.sendcontrol("z")
    shell.expect("host> ")
    assert shell.in_line_mode()
    shell.sendline("fg")
    eventually(lambda: not shell.in_line_mode())
    shell.type("this", "got-this")


def test_ctrl_c_gives_130(shell):
    shell.type("realm run -- sh -c 'echo u\"\"p; exec sleep 99'", "up")
    shell.sendintr()
    shell.expect("host> ")
    shell.type("echo status=$?", "status=130")


def test_each_stream_is_a_terminal_only_if_it_is_one_outside(user, shell):
    put(user.project / "t", "for n in 0 1 2; do [ -t $n ] && r=$r$n; done; echo [$r] >&2")
    shell.type("realm run -- sh t", r"\[012\]\r\nhost> ")
    shell.type("realm run -- sh t >/dev/null", r"\[02\]\r\nhost> ")
    shell.type("echo | realm run -- sh t", r"\[12\]\r\nhost> ")
    shell.type(r"realm run -- printf 'a\nb\r\n' >out; echo wr''itten", "written")
    assert (user.project / "out").read_bytes() == b"a\nb\r\n"


def test_a_pipeline_reads_typed_lines_and_leaves_the_terminal_in_line_mode(shell):
    shell.type("realm run -- sh -c 'echo u\"\"p >&2; cat' | tr a-z A-Z", "up")
    assert shell.in_line_mode()
    shell.sendline("typed")
    shell.sendeof()
    shell.expect("TYPED")


def test_a_program_that_asks_for_the_keyboard_gets_it_despite_a_pipe(user, shell):
    put(user.project / "ask", "stty -echo </dev/tty; echo pin:; read x </dev/tty; cat; echo is-$x")
    shell.type("echo piped | realm run -- sh ask", "pin:")
    eventually(lambda: not shell.in_line_mode())
    shell.type("1234", "is-1234")
    assert shell.before.strip() == b"piped"


def test_a_job_in_the_background_leaves_the_keyboard_alone(shell):
    shell.type('realm run -- sh -c \'echo u""p; sleep 1; echo do""ne\' &', "up")
    assert shell.in_line_mode()
    shell.type("echo mine-$((6*7))", "mine-42")
    shell.expect("done")


def test_all_output_arrives_before_the_exit(shell):
    shell.type("realm run -- seq 30000", "host> ")
    assert shell.before.split()[-30000:] == [b"%d" % n for n in range(1, 30001)]


def test_a_server_started_from_a_terminal_outlives_the_command(user, shell):
    loop = "while :; do echo tick; sleep 0.05; done"
    shell.type(f"realm run -- sh -c '({loop}) &'", "host> ")
    assert eventually(lambda: user.realm("logs", "1").stdout.count(b"tick") > 3)


@pytest.mark.own_daemon
def test_the_terminal_is_restored_when_the_daemon_dies(user, shell):
    shell.type("realm run -- sh -c 'echo u\"\"p; sleep 99'", "up")
    shell.type("", "\n")
    user.host(f"kill -9 {user.json('status')['daemon_pid']}")
    shell.expect("DAEMON_DIED")
    assert shell.in_line_mode()


@pytest.mark.parametrize("redirect", ["", "</dev/null", "| cat"])
def test_ctrl_c_stops_the_script_that_called_realm(user, shell, redirect):
    put(user.project / "job", f"realm run -- sh -c 'echo up; exec sleep 99' {redirect}; touch on")
    shell.type("bash job", "up")
    shell.sendintr()
    shell.expect("host> ")
    assert not (user.project / "on").exists()


def test_a_prompt_on_dev_tty_is_answered_despite_a_pipe(shell):
    shell.sendline("echo | realm run -- sh -c 'read x </dev/tty; echo got-$x'")
    eventually(lambda: not shell.in_line_mode())
    shell.type("this", "got-this")


def test_a_command_that_times_out_can_still_restore_the_screen(user, shell):
    put(user.project / "app", "trap 'echo restored; exit' TERM; sleep 99 & wait")
    shell.type("realm run --timeout 1 -- sh app", "restored")
