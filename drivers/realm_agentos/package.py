"""The npm package that holds agentOS, and where Realm keeps it."""

from pathlib import Path

NAME = "@rivet-dev/agentos-core"
VERSION = "0.2.21"


def default_folder(runtime_folder: Path) -> Path:
    return runtime_folder / f"agentos-{VERSION}"


def is_installed(folder: Path) -> bool:
    return (folder / "node_modules" / NAME / "package.json").is_file()
