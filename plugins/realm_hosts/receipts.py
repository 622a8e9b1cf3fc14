"""What an install leaves in the state folder for each file, so that it can be taken back."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Base64Bytes, BaseModel

from realm.kernel import atomic, state_files

FORMAT = 1
FOLDER = "installs"


class _Undo(BaseModel):
    kind: Literal["set", "add", "default"]
    key: list[str]
    value: Any
    made: int


class _Origin(BaseModel):
    host: str
    workspace: str
    program: str
    #: The variables that say where the host's files and Realm's are.
    env: dict[str, str]


class _Receipt(BaseModel):
    format: Literal[1]
    undos: list[_Undo]
    original: Base64Bytes | None
    written: str
    # Version 0.1.0 wrote none of the rest.
    path: str | None = None
    origin: _Origin | None = None
    #: The folders that were made for the file, innermost first.
    folders: list[str] = []


def _checked(fields: dict[str, Any]) -> dict[str, Any]:
    _Receipt.model_validate(fields)
    return fields


def receipt_file(receipts: Path, path: Path) -> Path:
    return receipts / f"{atomic.digest(bytes(path))[:16]}.json"


def read_receipt(file: Path) -> dict[str, Any] | None:
    fix = "delete it; `realm uninstall HOST` then removes only the settings that name Realm"
    return state_files.load(file, _checked, fix)
