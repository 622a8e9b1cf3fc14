"""Keeps an install's files out of commits, since they hold this machine's paths."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class WorkTree:
    """A workspace that lies in a git work tree."""

    workspace: str
    search_path: str
    #: The repository's `info/exclude`, which all its work trees share.
    file: Path
    name: str
    #: The way from the work tree's top to the workspace.
    prefix: str

    @classmethod
    def around(cls, workspace: str, search_path: str) -> WorkTree | None:
        questions = ("--git-path", "info/exclude", "--git-dir", "--show-prefix")
        lines = _git(workspace, search_path, "rev-parse", *questions).split("\n")
        if len(lines) != 4:
            return None
        file, git_folder, prefix, _ = lines
        return cls(workspace, search_path, Path(workspace, file), Path(git_folder).name, prefix)

    def tracks(self, path: Path) -> bool:
        real = os.path.realpath(path)
        return bool(_git(self.workspace, self.search_path, "ls-files", "--", real))

    def entry(self, path: Path) -> bytes:
        """Its first line tells it from the user's own, and from another work tree's."""
        pattern = re.sub(
            r"[\\*?\[]", r"\\\g<0>", f"/{self.prefix}{path.relative_to(self.workspace)}"
        )
        return os.fsencode(f"# From `realm install`, for {self.name}\n{pattern}\n")


def _git(folder: str, search_path: str, *arguments: str) -> str:
    """What git prints, or nothing if it fails."""
    argv = ["git", "-c", "core.fsmonitor=false", "--literal-pathspecs", *arguments]
    env = {"PATH": search_path} | {k: os.environ[k] for k in ("HOME",) if k in os.environ}
    try:
        done = subprocess.run(argv, cwd=folder, env=env, capture_output=True, check=True)
    except OSError, subprocess.CalledProcessError:
        return ""
    return os.fsdecode(done.stdout)
