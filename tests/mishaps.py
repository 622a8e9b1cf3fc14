"""The fault run for what befalls the copy, the state folder, the project's folder and the disks.

Run it in a mount namespace of its own, with a folder in which to mount two small disks.
"""

import os
import random
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

from faults import FILES, ROUNDS, SEED, has_socket
from scaffolding import eventually, put
from user import GIT_CONFIG, Nap, User

MIGRATE = """
import sqlite3, time
db = sqlite3.connect("app.db")
for _ in range(5):
    with db:
        db.execute("INSERT INTO pairs VALUES (randomblob(9000))")
        time.sleep(0.01)
        db.execute("INSERT INTO pairs VALUES (randomblob(9000))")
"""
CHURN = "for f in d*/f*; do echo {n} >>$f; done"
SCRIPTS = {
    "an edit": f"{CHURN}; sleep 0.05",
    "a commit": f"{CHURN}; git commit -qam {{n}}; git branch b{{n}}; git branch -D b{{n}}",
    "a transaction": "python3 migrate.py",
    "the first copy": "true",
}
LISTING = "cksum d*/f* mine; git log -1 --format=%H; git status -s"


class Mishaps:
    def __init__(self, folder):
        self.disks = [folder / "home/code", folder / "realm"]
        for disk in self.disks:
            disk.mkdir(parents=True)
            subprocess.run(["mount", "-t", "tmpfs", "-o", "size=150m", "tmpfs", disk], check=True)
        self.user = user = User(folder)
        self.random = random.Random(SEED)
        self.mine = ""
        put(user.home / ".gitconfig", GIT_CONFIG)
        for name in FILES:
            put(user.project / name, name * 500)
        put(user.project / ".env", "A=canary")
        put(user.project / ".gitignore", ".env\napp.db*\nmine\n")
        put(user.project / "migrate.py", MIGRATE)
        with self.database() as db:
            db.executescript("PRAGMA journal_mode = WAL; CREATE TABLE pairs (half)")
        user.outside("git init -q; git add -A; git commit -qm first")

    def database(self):
        return closing(sqlite3.connect(self.user.project / "app.db"))

    def delete_the_copy(self):
        subprocess.run(["rm", "-rf", self.copy], stderr=subprocess.DEVNULL)

    def delete_the_state(self):
        subprocess.run(["rm", "-rf", self.user.state], stderr=subprocess.DEVNULL)

    def clone_anew(self):
        """What the user has saved is all in the new folder, and nothing reaches the old one."""
        old = self.disks[0] / "old"
        self.user.project.rename(old)
        # Whatever was being written at that moment may still be finished.
        self.client.wait(60)
        time.sleep(0.1)
        litter = shutil.ignore_patterns(".realm-writing-*", "*.lock")
        shutil.copytree(old, self.user.project, symlinks=True, ignore=litter)
        shutil.rmtree(old)

    def fill_the_folders_disk(self):
        self._fill(self.disks[0])

    def fill_the_states_disk(self):
        self._fill(self.disks[1])

    def _fill(self, disk):
        with open(disk / "filler", "wb", buffering=0) as file, suppress(OSError):
            os.posix_fallocate(file.fileno(), 0, max(1, shutil.disk_usage(disk).free - (1 << 18)))
            file.seek(0, os.SEEK_END)
            while True:
                file.write(bytes(4096))

    def kill_the_command(self):
        self.client.terminate()

    def kill_the_daemon(self):
        os.kill(self.daemon, signal.SIGKILL)

    def round(self, number):
        user = self.user
        operation = self.random.choice(list(SCRIPTS))
        mishap = self.random.choice([one for one in vars(Mishaps) if re.match(_MISHAP, one)])
        with_job = self.random.random() < 0.5
        when = f"round {number} of seed {SEED}: {mishap} during {operation}, job: {with_job}"
        self.daemon, self.copy = user.json("up")["daemon_pid"], user.workspace_state / "copy"
        if operation == "the first copy":
            user.outside('"$@" down; "$@" gc')
        elif with_job:
            user.realm("run", "--detach", "--", "sh", "-c", str(Nap()))
        self.mine += f"{number}\n"
        put(user.project / "mine", self.mine)
        self.client = user.start("run", "--", "sh", "-c", SCRIPTS[operation].format(n=number))
        while self.client.poll() is None and not has_socket(self.client.pid):
            time.sleep(0.001)
        time.sleep(self.random.expovariate(1 / 0.04))
        getattr(self, mishap)()
        _, stderr = self.client.communicate(timeout=60)
        assert b"realm/cli/" not in stderr and b"INTERNAL_ERROR" not in stderr, (when, stderr)
        for disk in self.disks:
            (disk / "filler").unlink(missing_ok=True)
        self.check(when)

    def check(self, when):
        user = self.user
        # The first command may be refused, with word that the next gets a new copy.
        eventually(lambda: user.host('"$@" run -- true').returncode == 0)
        user.host('"$@" reject --yes')
        assert user.out(f"cat .env; {LISTING}") == f"A=\n{user.outside(LISTING)}", when
        assert (user.project / "mine").read_text() == self.mine, when
        assert (user.project / ".env").read_text() == "A=canary", when
        for name in FILES:
            before, original, added = (user.project / name).read_text().partition(name * 500)
            assert not before and original and re.fullmatch(r"[\d\n]*", added), when
        assert user.outside("find . -name '.realm-*' -o -name '*.lock'") == "", when
        assert user.outside("git fsck --no-dangling 2>&1") == "", when
        with self.database() as db:
            assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)], when
            assert db.execute("SELECT count(*) % 2 FROM pairs").fetchall() == [(0,)], when
            db.executescript("DELETE FROM pairs")
        user.realm("down")


_MISHAP = "delete_|clone_|fill_|kill_"

if __name__ == "__main__":
    run = Mishaps(Path(sys.argv[1]))
    try:
        for number in range(ROUNDS):
            run.round(number)
    finally:
        run.user.leave()
    print(f"{ROUNDS} rounds")
