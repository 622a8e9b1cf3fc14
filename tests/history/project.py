"""A real folder with its history, and no daemon."""

import os
import stat
import subprocess
from contextlib import ExitStack

from realm.history.recorder import Recorder
from realm.history.restorer import Restorer
from realm.history.store import Cause
from realm.settings.model import HistorySettings
from realm.workspace.watcher import Watcher

GIT_ENV = {
    "PATH": "/usr/local/bin:/usr/bin:/bin",
    **{
        f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")
    },
}


def snapshot(root):
    """Every path's kind, mode and contents."""
    found = {}
    for path in root.rglob("*"):
        mode = path.lstat().st_mode
        if stat.S_ISLNK(mode):
            found[str(path.relative_to(root))] = os.readlink(path)
        else:
            found[str(path.relative_to(root))] = mode, stat.S_ISREG(mode) and path.read_bytes()
    return found


class Project:
    def __init__(self, folder, **settings):
        self.root, self.kept = folder / "project", folder / "kept"
        self.root.mkdir(exist_ok=True)
        self.settings = HistorySettings(**settings)
        self._parts = ExitStack()
        self.restart()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._parts.close()

    def restart(self):
        self._parts.close()
        watcher = self._parts.enter_context(Watcher(str(self.root)))
        self.recorder = Recorder(watcher, self.kept, self.settings, lambda *_: False)
        self._parts.callback(self.recorder.close)

    def use(self, **settings):
        self.settings = HistorySettings(**settings)
        self.recorder.use(self.settings)

    def edit(self, script):
        env = GIT_ENV | {"HOME": str(self.kept)}
        done = subprocess.run(["sh", "-ec", script], cwd=self.root, env=env, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode(errors="surrogateescape")

    def step(self, script):
        self.recorder.capture(Cause())
        self.edit(script)
        return self.recorder.capture(Cause("command", script))

    def checkpoint(self, label=None):
        return self.recorder.capture(Cause(label=label, asked_for=True))

    @property
    def restorer(self):
        return Restorer(self.recorder)

    def undo(self, *paths):
        return self.restorer.undo(paths, False, None)

    def restore(self, checkpoint, *paths):
        return self.restorer.restore(checkpoint, paths, False, None)

    def snapshot(self):
        return snapshot(self.root)
