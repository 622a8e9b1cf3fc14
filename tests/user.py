"""Drives the installed `realm` as a user does, with a home, state and project of its own."""

import json
import os
import re
import subprocess
import sys
import uuid
from contextlib import suppress
from pathlib import Path

import realm
from realm.folders import Folders
from realm.workspace.state import state_folder

PROGRAM = str(Path(sys.executable).with_name("realm"))
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
REFUSED = 125
#: Commands that Realm refused, and that no call of `refused` expected. Any one fails the test.
unexpected_refusals = []
_DENIAL = re.compile(rb"Read-only file system|resource busy|Permission denied|not permitted")


def launcher(python):
    return [python, "-I", "-c", "from realm.cli.entry import main; main()"]


class User:
    def __init__(self, folder, program=(PROGRAM,), shared=None):
        """With a `shared` folder, the state and so the daemon are those of other users too."""
        self.folder = folder
        self.program = list(map(str, program))
        self.home = folder / "home"
        self.project = self.home / "code/project"
        self.project.mkdir(parents=True)
        self.env = {
            "HOME": str(self.home),
            "PATH": SYSTEM_PATH,
            "LANG": "C.UTF-8",
            "TERM": "xterm",
        }
        self.env |= {"XDG_STATE_HOME": str(shared)} if shared else {"REALM_HOME": f"{folder}/realm"}
        self._shared = shared
        self._started = []
        self._earlier_log = self.log()

    @property
    def state(self):
        return Path(Folders(self.env).state)

    @property
    def workspace_state(self):
        """Where Realm keeps the project's history, audit log and home."""
        return state_folder(Folders(self.env), str(self.project))

    @property
    def config_file(self):
        return Path(Folders(self.env).config_file)

    def configure(self, text):
        self.config_file.parent.mkdir(parents=True, exist_ok=True)
        self.config_file.write_text(text)

    def log(self):
        log = self.state / "daemon.log"
        return log.read_text() if os.path.exists(log) else ""

    def _options(self, options):
        env = self.env | options.pop("env", {})
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        if "input" not in options:
            streams["stdin"] = subprocess.DEVNULL
        return {"cwd": self.project, "env": env, **streams, **options}

    def realm(self, *args, **options):
        done = subprocess.run([*self.program, *args], timeout=60, **self._options(options))
        assert b"realm/cli/" not in (done.stderr or b""), "a traceback of Realm's own"
        if done.returncode == REFUSED:
            unexpected_refusals.append(done)
        return done

    def start(self, *args, **options):
        self._started.append(subprocess.Popen([*self.program, *args], **self._options(options)))
        return self._started[-1]

    def json(self, *args, **options):
        return json.loads(self.realm(*args, "--json", **options).stdout)

    def sh(self, script, **options):
        return self.realm("run", "--", "sh", "-c", script, **options)

    def out(self, script, **options):
        """The output of a shell script in the sandbox, which must succeed."""
        done = self.sh(f"echo began; {script}", **options)
        # Without this mark, a script that never ran would pass for one that found nothing.
        mark, _, output = done.stdout.decode().partition("\n")
        assert (done.returncode, mark) == (0, "began"), done.stderr.decode()
        return output.strip()

    def attempt(self, script, **options):
        """Run a script whose steps may fail. It must find its programs, and reach its end."""
        done = self.sh(f"{script}\necho ended", **options)
        assert done.stdout.endswith(b"ended\n"), done.stderr.decode()
        assert b": not found" not in done.stderr, done.stderr.decode()
        return done

    def denied(self, script, **options):
        """Whether the kernel stopped this script. Failing for another reason does not count."""
        done = self.sh(script, **options)
        return done.returncode not in (0, REFUSED) and bool(_DENIAL.search(done.stderr))

    def host(self, script, **options):
        """Run a shell script on the host, in which "$@" is `realm`."""
        argv = ["bash", "-c", script, "bash", *self.program]
        return subprocess.run(argv, timeout=60, text=True, **self._options(options))

    def outside(self, script, **options):
        """The output of a shell script on the host, which must succeed."""
        done = self.host(f"set -e; {script}", **options)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def at_once(self, script, meanwhile):
        """Neither side's change crosses before the other has made its own."""
        daemon = self.json("up")["daemon_pid"]
        wait = f"echo began; read x; {script}; echo done"
        command = self.start("run", "--", "sh", "-c", wait, stdin=subprocess.PIPE, bufsize=0)
        assert command.stdout.readline() == b"began\n"
        self.outside(f"kill -STOP {daemon}")
        try:
            command.stdin.write(b"\n")
            assert command.stdout.readline() == b"done\n"
            self.outside(meanwhile)
        finally:
            self.outside(f"kill -CONT {daemon}")
        return command.communicate()[1].decode()

    def nested(self, prepare, commands):
        """Run `commands` in a user and mount namespace of the test's own, after `prepare`."""
        script = f"{prepare} || exit; trap '\"$@\" down --all >/dev/null' EXIT; {commands}"
        (self.folder / "script").write_text(script)
        return self.host(f'unshare -rm bash {self.folder}/script "$@" 2>&1').stdout

    def connect(self, path=None, **options):
        return realm.connect(path or self.project, env=self.env, **options)

    def leave(self):
        """Stop all that this user started, and give what the daemon logged meanwhile."""
        for process in self._started:
            with process:
                process.kill()
        if self._shared:
            with self.connect("/") as box:
                box.call("down_all")
        else:
            self.realm("down", "--all", cwd="/")
        return self.log().removeprefix(self._earlier_log)


def processes(text):
    """The pids of the host's processes whose command line holds `text`."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if text.encode() in path.read_bytes():
                found.append(int(path.parent.name))
    return found


GIT_CONFIG = "[user]\nname = Test\nemail = test@example.com\n[init]\ndefaultBranch = main\n"


class Nap:
    """A long `sleep` that can be told apart from every other process on the host."""

    def __init__(self):
        self.seconds = f"600.{uuid.uuid4().int % 10**9}"

    def __str__(self):
        return f"sleep {self.seconds}"

    @property
    def pids(self):
        return processes(f"sleep\0{self.seconds}")


def refused(done, code, status=REFUSED):
    """Check that Realm refused with this code and a fix, and give the message."""
    with suppress(ValueError):
        unexpected_refusals.remove(done)
    message = done.stderr.decode()
    assert (done.returncode, f"({code})" in message, "fix: " in message) == (status, True, True), (
        message
    )
    return message


def memory_mb(pid, field="VmHWM"):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) / 1024
