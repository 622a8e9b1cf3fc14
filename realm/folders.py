"""Where Realm keeps its settings and state. On the fast path, so paths are plain strings."""

import os
lazy import pwd

from realm.kernel import errors
from realm.kernel.errors import RealmError

SOCKET = "daemon.sock"
LOCK = "daemon.lock"
LOG = "daemon.log"


class Folders:
    """The folders that one environment names: the XDG ones, or all beneath `REALM_HOME`."""

    def __init__(self, env: dict[str, str]) -> None:
        self.home = env["HOME"] if env.get("HOME", "").startswith("/") else account_home()
        if root := env.get("REALM_HOME"):
            if not os.path.isabs(root):
                raise RealmError(
                    errors.SCHEMA_INVALID,
                    f"REALM_HOME is the relative path {root!r}",
                    "set REALM_HOME to an absolute path",
                )
            self.config, self.state = root, os.path.join(root, "state")
        else:
            self.config = os.path.join(self.xdg(env, "XDG_CONFIG_HOME", ".config"), "realm")
            self.state = os.path.join(self.xdg(env, "XDG_STATE_HOME", ".local/state"), "realm")
        self.config_file = os.path.join(self.config, "config.toml")
        self.runtime = os.path.join(self.state, "runtime")

    def xdg(self, env: dict[str, str], variable: str, default: str) -> str:
        # The XDG standard says to ignore a relative path.
        value = env.get(variable, "")
        return value if os.path.isabs(value) else os.path.join(self.home, default)


def account_home() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_dir
    except KeyError:
        return "/nonexistent"


def make_private(path: str | os.PathLike[str]) -> None:
    """Make a folder, and any missing parent, that only this user can enter."""
    path = os.fspath(path).rstrip("/")
    try:
        if not os.path.exists(parent := os.path.dirname(path) or "/"):
            make_private(parent)
        os.makedirs(path, mode=0o700, exist_ok=True)
        found = os.stat(path)
        if found.st_uid != os.geteuid():
            raise RealmError(
                errors.STATE_UNUSABLE,
                f"{path} belongs to another user",
                "give it back with chown, or set REALM_HOME to a folder of your own",
            )
        if found.st_mode & 0o777 != 0o700:
            os.chmod(path, 0o700)
    except OSError as error:
        raise errors.from_os_error(error, f"use the folder {path}") from error


def within(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies beneath it. Both are absolute and normal."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def unaliased(path: str, folder: str) -> str:
    """A path outside `folder` may lead into it through a symlink. Its last name is not followed."""
    if within(path, folder):
        return path
    return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
