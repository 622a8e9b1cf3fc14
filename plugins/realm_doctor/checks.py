"""Checks of the state folder, the settings and the installed plugins."""

import os
import shlex
import shutil
import stat

import trio

from realm.kernel.errors import RealmError
from realm.ports import Examination, Finding

_LOW_SPACE = 100 << 20
_ELSEWHERE = "or set REALM_HOME to another folder"


async def state_folder(examination: Examination) -> Finding:
    folder = examination.state_folder
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    found = nearest.stat()
    if not stat.S_ISDIR(found.st_mode):
        return Finding("fail", f"{nearest} is not a folder", f"move it away, {_ELSEWHERE}")
    if nearest == folder and found.st_uid != os.geteuid():
        return Finding("fail", f"{folder} belongs to another user", f"chown it, {_ELSEWHERE}")
    if not os.access(nearest, os.W_OK | os.X_OK):
        return Finding("fail", f"{nearest} is not writable", f"make it writable, {_ELSEWHERE}")
    if (free := shutil.disk_usage(nearest).free) < _LOW_SPACE:
        return Finding(
            "warn" if free >= 1 << 20 else "fail",
            f"the disk of {folder} has {free >> 20} MB free",
            f"free some space, {_ELSEWHERE}",
        )
    if nearest != folder:
        return Finding("pass", f"{folder} will be made on first use")
    if found.st_mode & 0o077:
        return Finding(
            "fail",
            f"other users can look into {folder}",
            f"run `realm doctor --fix`, or chmod 700 {shlex.quote(str(folder))}",
            repair=lambda: folder.chmod(0o700),
        )
    return Finding("pass", f"{folder} is private, with {free >> 20:,} MB free")


async def settings(examination: Examination) -> Finding:
    files = examination.settings_files()
    return Finding("pass", f"valid: {', '.join(map(str, files))}" if files else "all are defaults")


async def state_files(examination: Examination) -> Finding:
    damaged = await trio.to_thread.run_sync(examination.damaged_state, abandon_on_cancel=True)
    return _finding(damaged, "this workspace's state files can be read")


async def plugins(examination: Examination) -> Finding:
    return _finding(examination.broken_plugins(), "every installed plugin loads")


def _finding(problems: list[RealmError], otherwise: str) -> Finding:
    if not problems:
        return Finding("pass", otherwise)
    fixes = dict.fromkeys(error.fix for error in problems)
    return Finding("fail", "; ".join(map(str, problems)), "; ".join(fixes))
