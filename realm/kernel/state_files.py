"""Reads the JSON files in the state folder, which a power cut or a person may have damaged."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from realm.kernel import errors
from realm.kernel.errors import RealmError


def load[T](path: Path, validate: Callable[[Any], T], fix: str) -> T | None:
    """What `validate` makes of the file, or None if there is no file.

    `validate` raises ValueError, as pydantic does. `fix` says how to go on if the file is damaged.
    """
    try:
        return validate(json.loads(path.read_bytes()))
    except FileNotFoundError, NotADirectoryError:
        return None
    except ValueError, RecursionError, IsADirectoryError:
        raise RealmError(errors.STATE_DAMAGED, f"{path} is damaged", fix) from None
    except OSError as error:
        raise errors.from_os_error(error, f"read {path}") from error
