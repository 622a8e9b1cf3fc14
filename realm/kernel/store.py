"""Session ids, and the one JSON record per session that lets a later daemon clean up."""

import base64
import hashlib
import json
import os
import re
import secrets
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from realm.kernel import atomic, errors
from realm.kernel.errors import RealmError

# With "realm-" in front this fits the shortest name limit of any driver, 19 characters.
_SESSION_ID = re.compile(r"(?=.{1,13}\Z)[a-z0-9]+(-[a-z0-9]+)*")
_OWNER_LENGTH = 7


def _base32(data: bytes) -> str:
    return base64.b32encode(data).decode().lower()


def owner_of(state_folder: Path) -> str:
    """The mark that every sandbox of this state folder carries."""
    return _base32(hashlib.sha256(bytes(state_folder.resolve())).digest())[:_OWNER_LENGTH]


def new_session_id(owner: str) -> str:
    """An id that starts with the owner, for drivers that can mark nothing but a name."""
    return checked(owner + _base32(secrets.token_bytes(5))[:6])


def checked(session: str) -> str:
    if not _SESSION_ID.fullmatch(session):
        raise RealmError(
            errors.SCHEMA_INVALID,
            "a session id is 1 to 13 lower-case letters, digits and inner hyphens",
            "use the id that `realm status` shows",
        )
    return session


def sandbox_name(session: str) -> str:
    return f"realm-{checked(session)}"


class Target(BaseModel):
    """Enough to reach a driver's sandboxes again once the caller's settings are gone."""

    model_config = ConfigDict(frozen=True)

    driver: str
    endpoint: str = ""
    settings: dict[str, Any] = {}
    env: dict[str, str] = {}


class Record(Target):
    format: Literal[1] = 1
    session: str
    workspace: str
    sandbox: str | None = None

    def target(self) -> Target:
        return Target(**self.model_dump(include=set(Target.model_fields)))


class Store:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _path(self, session: str) -> Path:
        return self._folder / f"{checked(session)}.json"

    def list(self) -> list[str]:
        try:
            with os.scandir(self._folder) as entries:
                names = [entry.name for entry in entries if entry.is_file(follow_symlinks=False)]
        except FileNotFoundError:
            return []
        stems = (name.removesuffix(".json") for name in names if name.endswith(".json"))
        return sorted(filter(_SESSION_ID.fullmatch, stems))

    def read(self, session: str) -> Record:
        path = self._path(session)
        try:
            return Record.model_validate(json.loads(path.read_bytes()))
        except (OSError, ValueError, RecursionError) as error:
            raise RealmError(
                errors.RECORD_CORRUPT, f"{path} is not a session record", "run `realm reap`"
            ) from error

    def write(self, record: Record, expected: str | None) -> str:
        """Write against the hash of what was there, and return the new hash."""
        # The json module, unlike pydantic's, can carry a path that is not UTF-8.
        text = json.dumps(record.model_dump(), indent=2) + "\n"
        self._folder.mkdir(mode=0o700, exist_ok=True)
        return atomic.swap(self._path(record.session), text.encode(), expected)

    def delete(self, session: str) -> None:
        self._path(session).unlink(missing_ok=True)
