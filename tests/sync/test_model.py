"""Random edits, renames and git commands on both sides, with crashes in the middle of a sync.

No byte that either side wrote may be lost, no secret may go in, and nothing that the host runs may
go out. REALM_MODEL_EXAMPLES chooses a longer run.
"""

import os
import re
import shutil
import signal
import tempfile
import traceback
from pathlib import Path

import pytest
from history.project import snapshot
from history.test_model import clear, make_room
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule
from sync.pair import Synced
from tripwire import kill_after

pytestmark = pytest.mark.slow

NAMES = st.sampled_from(["a", "b", "c", "\udcff\n"])
PATHS = st.lists(NAMES, min_size=1, max_size=3).map("/".join)
SIDES = st.sampled_from(["folder", "copy"])
EDITS = st.sampled_from(["write", "write", "top", "bottom", "folder", "link", "delete", "move"])
GIT = st.sampled_from(
    [
        "git add -A; git commit -qm {token}",
        "git commit -q --allow-empty -m {token}",
        "git checkout -qb {token}",
        "git checkout -q main",
        "git branch {token}/x; git tag {token}",
        "git add -A; git stash -q",
        "git stash pop -q",
        "git status",
        "git gc -q",
        "git pack-refs --all; git branch -D $(git branch --merged main | grep token | head -1)",
    ]
)
HOST_RUN = st.sampled_from(
    [".vscode/tasks.json", "a/.mcp.json", ".git/hooks/pre-commit", "b/.git/config", ".MCP.json"]
)
TOKEN = re.compile(rb"token\d+;")


def contents(root):
    return {
        path: found[1] if isinstance(found, tuple) else found
        for path, found in snapshot(root).items()
        if ".git" not in path.split("/")
    }


def holding(root, text):
    """A planted file that has been renamed to a plain name is harmless."""
    files = ((path, one[1]) for path, one in snapshot(root).items() if isinstance(one, tuple))
    found = {path for path, data in files if data and text in data}
    return {path for path in found if text != b"planted" or len(path.rpartition("/")[2]) > 2}


def tokens(files):
    return set(TOKEN.findall(b" ".join(one for one in files.values() if isinstance(one, bytes))))


class BothSides(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.top = Path(tempfile.mkdtemp())
        self.pair = Synced(self.top)
        self.count = 0

    def teardown(self):
        try:
            self.sync()
        finally:
            self.pair.close()
            shutil.rmtree(self.top)

    @initialize()
    def start(self):
        script = "git init -qb main; seq 9 >a; echo .env >.gitignore; git add -A; git commit -qm 0"
        self.pair.run(self.pair.folder, script)
        self.pair.sync()
        self.agreed, self.agreed_commits = set(), self.commits(self.pair.folder)

    def root(self, side):
        return self.pair.folder if side == "folder" else self.pair.files

    def token(self):
        self.count += 1
        return f"token{self.count}"

    def commits(self, root):
        script = "git rev-list --all; git stash list --format=%H"
        return set(self.pair.run(root, script).split())

    @rule(side=SIDES, edit=EDITS, name=PATHS, other=PATHS)
    def edit(self, side, edit, name, other):
        root, line = self.root(side), f"{self.token()};\n"
        path = make_room(root, name)
        if edit in ("top", "bottom") and path.is_file() and not path.is_symlink():
            text = path.read_text()
            path.write_text(line + text if edit == "top" else text + line)
        elif edit == "move" and os.path.lexists(path):
            path.rename(moving := self.top / "moving")
            clear(target := make_room(root, other))
            moving.rename(target)
        else:
            clear(path)
            if edit == "write":
                path.write_text(line)
            elif edit == "folder":
                path.mkdir()
            elif edit == "link":
                path.symlink_to(f"nowhere/{other}")

    @rule(side=SIDES, script=GIT)
    def git(self, side, script):
        self.pair.run(self.root(side), script.format(token=self.token()), check=False)

    @rule(folder=st.just("") | PATHS)
    def save_a_secret(self, folder):
        name = os.path.join(folder, ".env")
        make_room(self.pair.folder, name).write_text(f"PORT=1\nKEY=canary{self.token()}\n")

    @rule(name=HOST_RUN)
    def plant(self, name):
        make_room(self.pair.files, name).write_text("[core]\nfsmonitor = planted\n")

    @rule(crash_at=st.none() | st.integers(0, 40))
    def sync(self, crash_at=None):
        pair = self.pair
        sides = pair.folder, pair.files
        written = [tokens(contents(root)) for root in sides]
        commits = [self.commits(root) for root in sides]
        secrets = {p: one for p, one in contents(pair.folder).items() if p.endswith(".env")}
        planted = holding(pair.folder, b"planted")
        if crash_at is not None:
            self.crash(crash_at)
        pair.sync()

        mine, theirs = map(contents, sides)
        kept = tokens(mine) | set(TOKEN.findall(pair.stored()))
        assert written[0] | written[1] <= kept
        # What the user has newly written never leaves the folder.
        assert written[0] - self.agreed <= tokens(mine)
        assert set(secrets.values()) <= set(mine.values())
        now = self.commits(pair.folder)
        assert commits[0] - self.agreed_commits <= now
        if "HEAD moved" not in str(pair.recorder.store.db.execute("SELECT * FROM held").fetchall()):
            assert commits[1] - self.agreed_commits <= now
        pair.run(pair.folder, "git fsck --no-dangling; git status")
        assert not holding(pair.files, b"canary")
        # The user's own git may have checked out a commit that carries one.
        assert holding(pair.folder, b"planted") <= planted
        assert b"canary" not in pair.stored()
        assert not [
            path for path in snapshot(pair.folder) if path.endswith(".lock") or ".realm" in path
        ]
        self.require_agreement(mine, theirs)
        self.agreed, self.agreed_commits = tokens(mine), now

    def require_agreement(self, mine, theirs):
        apart = (".env", ".vscode", ".mcp.json", ".MCP.json")
        differing = {p for p in mine | theirs if mine.get(p, 0) != theirs.get(p, 0)}
        excused = [
            p
            for p in (*mine, *theirs, *self.pair.held())
            if any(one in p for one in (*apart, ".git/"))
        ]
        assert not [
            p for p in differing if not any(f"{one}/".startswith(f"{p}/") for one in excused)
        ]
        state = "git symbolic-ref HEAD; git for-each-ref; git ls-files -s; git stash list"
        assert self.pair.run(self.pair.folder, state) == self.pair.run(self.pair.files, state)

    def crash(self, count):
        """Sync in a child that is killed at its `count`th write."""
        self.pair.close()
        if not (pid := os.fork()):
            try:
                kill_after(count)
                self.pair.sync()
                os._exit(0)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) in (0, -signal.SIGKILL)


TestBothSides = BothSides.TestCase
TestBothSides.settings = settings(
    max_examples=int(os.environ.get("REALM_MODEL_EXAMPLES", "25")),
    stateful_step_count=25,
    report_multiple_bugs=False,
    # Each try runs git many times, so a failure is shown as it was found.
    phases=[Phase.generate],
)
