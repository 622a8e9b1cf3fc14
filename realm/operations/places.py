"""Finds a path as commands see it: in the copy, or in the sandbox's own home or /tmp."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from realm.folders import make_private, unaliased, within
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.operations.call import Call
from realm.policy import inside
from realm.ports import Browsable
from realm.sync import access
from realm.sync.copy import Copy
from realm.workspace import files
from realm.workspace.tree import Tree


class Place(NamedTuple):
    tree: Tree
    #: In that tree, with no symlink in it.
    path: str
    #: The tree's own path in the sandbox, unless it is the workspace.
    top: str | None = None

    @property
    def name(self) -> str:
        """What a result calls it."""
        return f"{self.top}/{self.path}".rstrip("/") if self.top else self.path


def sandboxes_own(given: str, workspace: str) -> str | None:
    """The path made absolute, if it lies in the sandbox's home or a temporary folder."""
    path = inside.HOME + given[1:] if f"{given}/".startswith("~/") else given
    if not path.startswith("/") or within(unaliased(path, workspace), workspace):
        return None
    return path if _top_of(path) else None


def _top_of(path: str) -> str | None:
    return next((top for top in (inside.HOME, *inside.SCRATCH) if within(path, top)), None)


@contextmanager
def reach(call: Call, copy: Copy, given: str) -> Iterator[Place]:
    workspace = call.workspace.path
    with files.map_errors(given):
        if (own := sandboxes_own(given, workspace)) and (top := _top_of(own)):
            with Tree(_on_host(call, top)) as tree:
                place = Place(tree, files.resolve(tree, top, own), top)
                if not call.policy.rules.holds(place.name):
                    yield place
                    return
            given = place.name
        with access.as_commands_see_it(copy, workspace, given) as (tree, path):
            yield Place(tree, path)


def _on_host(call: Call, top: str) -> str:
    if top == inside.HOME:
        make_private(home := os.fspath(call.policy.spec.home))
        return home
    session = call.workspace.session
    if not ((sandbox := session.sandbox()) and session.stack):
        reason = f"the sandbox is not up, and its {top} lasts only while it is"
        raise RealmError(files.FILE_NOT_FOUND, reason, "run the command that makes the file again")
    if session.stack.plan.runtime or not isinstance(sandbox, Browsable):
        reason = f"with this driver or runtime, only commands reach the sandbox's {top}"
        raise RealmError(errors.PATH_ESCAPE, reason, "use a command, such as cat")
    return sandbox.root_on_host() + top
