"""What an install leaves in the state folder, so that an uninstall can take it back."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Base64Bytes, BaseModel

from realm.kernel import state_files

FORMAT = 1
FOLDER = "installs"


class _Undo(BaseModel):
    kind: Literal["set", "add", "default"]
    key: list[str]
    value: Any
    made: int


class _Receipt(BaseModel):
    format: Literal[1]
    undos: list[_Undo]
    original: Base64Bytes | None
    written: str


def _checked(fields: dict[str, Any]) -> dict[str, Any]:
    _Receipt.model_validate(fields)
    return fields


def read_receipt(file: Path) -> dict[str, Any] | None:
    fix = "delete it; `realm uninstall` then removes only the settings that name Realm"
    return state_files.load(file, _checked, fix)
