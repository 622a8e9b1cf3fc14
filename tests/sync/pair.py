"""A real folder and its real copy, with no daemon. The test plays the sandbox, in the copy."""

import subprocess
from contextlib import ExitStack, closing

from history.project import GIT_ENV

from realm.history.entries import unpack
from realm.history.objects import Reader
from realm.history.recorder import Recorder
from realm.history.restorer import Restorer
from realm.history.store import Cause
from realm.policy.rules import Rules
from realm.settings.model import HistorySettings
from realm.sync import held
from realm.sync.copy import Copy
from realm.sync.place import Place, Untrusted
from realm.sync.round import Moment
from realm.sync.salvage import salvage
from realm.sync.secrets import Secrets
from realm.workspace.watcher import Watcher


class Synced:
    def __init__(self, top):
        self.folder, self.state = top / "project", top / "state"
        self.folder.mkdir(exist_ok=True)
        self.state.mkdir(exist_ok=True)
        self.rules = Rules(str(self.folder), state=str(self.state))
        self._parts = ExitStack()
        self.copy = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self._parts.close()
        self.copy = None

    def _open(self, doubt=None):
        self.close()
        watcher = self._parts.enter_context(Watcher(str(self.folder)))
        secrets = Secrets(str(self.folder), self.state)
        secrets.use(self.rules)
        recorder = Recorder(watcher, self.state, HistorySettings(), secrets.is_hidden)
        self.recorder = self._parts.enter_context(closing(recorder))
        Restorer(recorder).finish_interrupted()
        place = self._parts.enter_context(closing(Place(self.state, self.rules)))
        if why := doubt or place.doubt:
            salvage(place, recorder, self.rules, watcher, why)
            place.clear()
        copy = Copy(place, watcher, secrets, self.state / "gitignore")
        self.copy = self._parts.enter_context(closing(copy))
        self.files = place.files

    def sync(self):
        if not self.copy:
            self._open()
        moment = Moment(Cause("command", "the sandbox"), attended=True)
        try:
            report = self.copy.sync(self.recorder, self.rules, moment, lambda: True)
        except Untrusted as doubt:
            self._open(str(doubt))
            return self.sync()
        self.recorder.start_filling()
        self.recorder.capture(Cause())
        self.copy.place.mark("the sandbox")
        assert not self.copy.waiting, self.copy.waiting
        return report

    def run(self, side, script, check=True):
        """`side` is the folder or the copy. In a sandbox, the user's objects are mounted."""
        env = GIT_ENV | {"HOME": str(self.state), "GIT_CONFIG_NOSYSTEM": "1"}
        if side != self.folder:
            env["GIT_ALTERNATE_OBJECT_DIRECTORIES"] = f"{self.folder}/.git/objects"
            settings = {"core.excludesFile": str(self.state / "gitignore"), "gc.auto": "0"}
            env["GIT_CONFIG_PARAMETERS"] = " ".join(f"'{k}={v}'" for k, v in settings.items())
        done = subprocess.run(["sh", "-ec", script], cwd=side, env=env, capture_output=True)
        assert not (check and done.returncode), done.stderr
        return done.stdout.decode().strip()

    def held(self):
        return sorted(one.path for one in held.listed(self.recorder.store))

    def stored(self):
        """The contents that a checkpoint or a held change refers to."""
        db = self.recorder.store.db
        entries = [one.entry for one in held.listed(self.recorder.store)]
        for row in db.execute("SELECT before, after FROM changes"):
            entries += map(unpack, row)
        return b"".join(Reader(db).read(one) for one in entries if one and one.kind == b"f")
