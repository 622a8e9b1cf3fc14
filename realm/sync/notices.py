"""What Realm says about secrets and held changes."""

import shlex
from collections.abc import Collection, Iterable

from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.text import abbreviate
from realm.workspace.tree import DEPTH_LIMIT, is_too_deep, parent_of

_PLACES = {"folder": "your folder", "copy": "the sandbox"}


def allow_line(path: str, option: str = "--file") -> str:
    return f"realm allow {option} {shlex.quote(f'./{path}' if path[:1] == '-' else path)}"


def about_secrets(paths: Iterable[str], what: str) -> str:
    shown = sorted(paths)
    return f"{what}: {abbreviate(shown)}; to show it: {allow_line(shown[0])}"


def hidden(path: str) -> RealmError:
    reason = f"{path} looks like a secret, so it is hidden"
    return RealmError(errors.CREDENTIAL_PATH_DENIED, reason, f"to show it: {allow_line(path)}")


def _changes_to(paths: list[str], one: str, many: str) -> str:
    is_one = len(paths) == 1
    return f"the change{'' if is_one else 's'} to {abbreviate(paths)} {one if is_one else many}"


def held(paths: list[str], reason: str) -> RealmError:
    reason = f"{_changes_to(paths, 'is', 'are')} held, because {reason}"
    return RealmError(errors.CHANGE_HELD, reason, "see `realm review`, then `accept` or `reject`")


def waiting(reasons: Collection[tuple[str, str]]) -> list[str]:
    """`reasons` has each path with why it waits."""
    paths = {
        why: sorted(p for p, one in reasons if one == why) for why in {*dict(reasons).values()}
    }
    return [f"{_changes_to(some, 'has', 'have')} to wait: {why}" for why, some in paths.items()]


def not_crossing(paths: list[str], side: str) -> str:
    fix = "make it in a folder of its own, and share that with `realm allow --share`"
    if folder := parent_of(paths[0]):
        fix = f"share the folder that it is in: {allow_line(folder, '--share')}"
    stays = f"a socket or a FIFO stays in {_PLACES[side]}: {abbreviate(paths)}"
    return f"{stays}; to use one from both sides, {fix}"


def not_looked_into(paths: list[str], side: str) -> str:
    why = f"is nested past {DEPTH_LIMIT}" if is_too_deep(paths[0]) else "Realm cannot read"
    return f"a folder that {why} stays in {_PLACES[side]}, with all in it: {abbreviate(paths)}"
