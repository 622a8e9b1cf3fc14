"""Asks one of the host's programs a question, in a sandbox that can read and do nothing else."""

import os
import shutil
import subprocess
from collections.abc import Mapping

from realm.folders import Folders, within
from realm.workspace.location import trace
from realm.workspace.state import in_a_workspace

_SYSTEM = "/usr/bin:/bin:/usr/local/bin"
_CONFINED = "--ro-bind / / --dev /dev --unshare-all --cap-drop ALL --die-with-parent --new-session"
_SECONDS = 10


def find(name: str, workspace: str, env: Mapping[str, str], folders: Folders) -> str | None:
    """The system's, or else the first on PATH that lies in no workspace."""
    for folder in filter(os.path.isabs, f"{_SYSTEM}:{env.get('PATH', '')}".split(":")):
        if found := shutil.which(name, path=folder):
            links, real = trace(found)
            places = map(os.path.dirname, (*links, real))
            if not any(within(one, workspace) or in_a_workspace(folders, one) for one in places):
                return found
    return None


def run(argv: list[str], cwd: str, env: Mapping[str, str], bubblewrap: object) -> bytes:
    """Its output. `bubblewrap` is the path that the settings name. Raises ValueError on failure."""
    program = bubblewrap or shutil.which("bwrap", path=_SYSTEM)
    if not (isinstance(program, str) and os.path.isabs(program)):
        raise ValueError("that needs bubblewrap, so install it and run `realm down`")
    try:
        done = subprocess.run(
            [program, *_CONFINED.split(), "--chdir", cwd, "--", *argv],
            env={"PATH": _SYSTEM, **env},
            input=b"",
            capture_output=True,
            timeout=_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise ValueError(f"{argv[0]} gave no answer in {_SECONDS} s") from None
    except OSError as error:
        raise ValueError(f"{program}: {error.strerror}") from None
    if done.returncode:
        raise ValueError(os.fsdecode(done.stderr).partition("\n")[0][:300])
    return done.stdout
