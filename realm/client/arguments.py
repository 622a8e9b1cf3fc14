"""Checks the SDK's arguments, and puts them in the form that the daemon takes."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from realm.client.connection import portable
from realm.client.running import parameters
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.wire import MAX_FILE

StrPath = str | os.PathLike[str]


def invalid(reason: str, fix: str) -> RealmError:
    return RealmError(errors.SCHEMA_INVALID, reason, fix)


def paths(given: Sequence[StrPath]) -> list[str]:
    if isinstance(given, str | bytes | os.PathLike):
        raise invalid("paths is one path, not a list of them", "put it in a list")
    return list(map(path, given))


def path(given: StrPath) -> str:
    if not isinstance(given, str | bytes | os.PathLike):
        raise invalid("the path is neither a string nor a path", "convert it with str()")
    return portable(os.fsdecode(given))


def contents(data: bytes | str) -> bytes:
    try:
        raw = (
            data.encode(errors="surrogateescape")
            if isinstance(data, str)
            else bytes(memoryview(data))
        )
    except TypeError, UnicodeEncodeError:
        raise invalid("the contents are neither bytes nor valid text", "encode them") from None
    if len(raw) > MAX_FILE:
        reason = f"a write is limited to {MAX_FILE >> 20} MB"
        raise RealmError(
            errors.LIMIT_EXCEEDED, reason, "send it to a command: realm run -- tee FILE"
        )
    return raw


def command(
    argv: Sequence[StrPath] | str,
    cwd: StrPath,
    env: Mapping[str, str] | None,
    timeout: float | None,
) -> dict[str, Any]:
    if isinstance(argv, str):
        return command([argv], cwd, env, timeout) | {"shell": True}
    try:
        return parameters(list(map(os.fsdecode, argv)), os.fsdecode(cwd), env, timeout)
    except TypeError:
        raise invalid(
            "argv or cwd holds something that is neither a string nor a path",
            "convert it with str()",
        ) from None
