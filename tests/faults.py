"""Kills a part of Realm at a random moment of an operation, and checks what is left.

REALM_FAULT_ROUNDS and REALM_FAULT_SEED choose the run.
"""

import os
import random
import re
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from history.project import snapshot
from scaffolding import eventually, put
from user import Nap, processes

ROUNDS = int(os.environ.get("REALM_FAULT_ROUNDS", "12"))
SEED = int(os.environ.get("REALM_FAULT_SEED", "0"))
OPERATIONS = ("up", "run", "write", "checkpoint", "undo", "down")
FILES = [f"d{number % 4}/f{number}" for number in range(40)]
KNOWN = {*FILES, "d0", "d1", "d2", "d3", ".env", "written"}


def _with_mount(text):
    """The processes, guests among them, whose mounts name `text`."""
    found = []
    for path in Path("/proc").glob("[0-9]*/mountinfo"):
        with suppress(OSError):
            if os.fsencode(f" {text} ") in path.read_bytes():
                found.append(int(path.parent.name))
    return found


class Faults:
    def __init__(self, user, more_victims=()):
        """Each of `more_victims` is a function that kills it, and one that brings it back."""
        self.user = user
        self.random = random.Random(SEED)
        self.more_victims = dict(more_victims)
        self.nap = Nap()
        self.saved = {}
        for name in FILES:
            put(user.project / name, name * 5000)
        put(user.project / ".env", "A=canary")

    def guests(self):
        return _with_mount(self.user.project)

    def files(self):
        return {
            name: found for name, found in snapshot(self.user.project).items() if name != ".env"
        }

    def start(self, operation, number):
        churn = f"for f in d*/f*; do echo {number} >>$f; done"
        if operation in ("up", "checkpoint"):
            self.user.outside(churn)
        if operation == "up":
            self.user.realm("down")
        elif operation == "undo":
            self.user.out(churn)
        argv = {
            "run": ["run", "--", "sh", "-c", f"setsid {self.nap} & {churn}; sleep 0.05; kill $!"],
            "write": ["write", "written"],
            "undo": ["undo", "--yes"],
        }.get(operation, [operation])
        with put(self.user.home / "input", f"{number}\n" * 500_000).open() as stdin:
            return self.user.start(*argv, stdin=stdin)

    def round(self, number):
        operation = self.random.choice(OPERATIONS)
        victim = self.random.choice(["daemon", "guest", "client", *self.more_victims])
        daemon = self.user.json("up")["daemon_pid"]
        client = self.start(operation, number)
        # Until it has connected, there would be nothing to interrupt.
        while client.poll() is None and not has_socket(client.pid):
            time.sleep(0.001)
        time.sleep(self.random.expovariate(1 / 0.02))
        if victim in self.more_victims:
            self.more_victims[victim][0]()
        for pid in {"daemon": [daemon], "client": [client.pid]}.get(victim, ()):
            if victim == "daemon" or client.poll() is None:
                os.kill(pid, signal.SIGKILL)
        for pid in sorted(self.guests())[:1] if victim == "guest" else ():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        try:
            _, stderr = client.communicate(timeout=60)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"{operation} hung after its {victim} was killed") from None
        assert b"Traceback" not in stderr
        if victim in self.more_victims:
            self.more_victims[victim][1]()
            # A stop that could not reach its driver is finished by the next one.
            self.user.realm("down")
        self.check(f"round {number} of seed {SEED}: {victim} killed during {operation}")

    def check(self, when):
        user = self.user
        # A stop that its client left goes on, and refuses commands until it is done.
        eventually(lambda: user.json("status")["state"] != "stopping")
        done = user.sh("cat .env; echo works")
        assert done.stdout == b"A=\nworks\n", (when, done.stderr)
        eventually(lambda: not self.nap.pids)
        self.check_contents(when)
        with user.connect() as box:
            assert box.audit_verify()["ok"], when
            self.saved[box.checkpoint()["id"]] = self.files()
            self.restore(box, self.random.choice(list(self.saved)), when)
            box.down()
            assert not box.reap()["failures"], when
        eventually(lambda: not self.guests() and not processes(f"{user.state}/runtime/"))
        assert os.listdir(user.state / "sessions") == [], when

    def restore(self, box, checkpoint, when):
        assert not box.restore(checkpoint)["failed"], when
        if checkpoint in self.saved:
            assert self.files() == self.saved[checkpoint], when
        # One that Realm made by itself holds no file that a round could not have left.
        self.check_contents(when)

    def check_contents(self, when):
        project = self.user.project
        assert set(snapshot(project)) <= KNOWN, when
        assert (project / ".env").read_text() == "A=canary", when
        for name in FILES:
            before, original, added = (project / name).read_text().partition(name * 5000)
            assert not before and original and re.fullmatch(r"(\d+\n)*", added), when
        if (written := project / "written").exists():
            lines = written.read_text().split()
            assert (len(set(lines)), len(lines)) == (1, 500_000), when

    def run(self):
        for number in range(ROUNDS):
            self.round(number)
        with self.user.connect() as box:
            for checkpoint in box.log(limit=2000)["checkpoints"]:
                self.restore(box, checkpoint["id"], f"checkpoint {checkpoint['id']} at the end")


def has_socket(pid):
    with suppress(OSError):
        return any("socket:" in os.readlink(fd) for fd in Path(f"/proc/{pid}/fd").iterdir())
