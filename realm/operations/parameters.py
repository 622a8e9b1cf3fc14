"""The kinds of parameter that several operations take."""

import os
from typing import Annotated

from pydantic import AfterValidator, Field

from realm.folders import unaliased, within
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.ports import Model


def require_c_string(text: str) -> str:
    if "\0" in text:
        raise ValueError("it cannot hold a NUL character")
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        raise ValueError("it cannot hold half of a surrogate pair") from None
    return text


Size = Annotated[int, Field(ge=0, le=0xFFFF)]
CString = Annotated[str, AfterValidator(require_c_string)]


class PathParams(Model):
    #: Absolute, or relative to the workspace.
    path: CString


class PathsParams(Model):
    #: As for a `PathParams`. None of them means all.
    paths: list[CString] = []  # noqa: RUF012

    def within(self, root: str) -> list[str]:
        """Relative to the workspace at `root`."""
        found = []
        for given in self.paths:
            path = unaliased(os.path.normpath(os.path.join(root, given)), root)
            if not given or not within(path, root):
                reason = f"{given!r} is not in the workspace {root}"
                raise RealmError(errors.PATH_ESCAPE, reason, "name a path in the workspace")
            found.append(path[len(root) + 1 :])
        return found
