"""Capture plans as files, for a guard to look at between planning and sealing."""

import json
import re
import secrets
from pathlib import Path

from realm.folders import make_private
from realm.history import codes
from realm.history.entries import Seen
from realm.history.planner import CapturePlan
from realm.kernel import atomic, errors, pruner
from realm.kernel.errors import RealmError


def _file(folder: Path, token: str) -> Path:
    if not re.fullmatch("[0-9a-f]{64}", token):
        fix = "use the one that `realm capture-plan` printed"
        raise RealmError(errors.SCHEMA_INVALID, "a plan's token is 64 hexadecimal digits", fix)
    return folder / f"{token}.json"


def describe(seen: Seen | None) -> dict[str, int | str] | None:
    return seen and seen._asdict() | {"kind": seen.kind.decode()}


def save(folder: Path, plan: CapturePlan, only: list[str]) -> str:
    make_private(folder)
    pruner.prune(folder)
    token = secrets.token_hex(32)
    paths = {path: describe(seen) for path, seen in plan.paths.items()}
    fields = {"base": plan.base, "full": plan.full, "only": only, "paths": paths}
    atomic.write(_file(folder, token), json.dumps(fields).encode(), durable=False)
    return token


def claim(folder: Path, token: str) -> tuple[CapturePlan, list[str]]:
    """Read a plan and remove its file: whatever comes of it, a plan is good for one seal."""
    file = _file(folder, token)
    try:
        fields = json.loads(file.read_bytes())
        paths = {
            path: seen and Seen(**seen | {"kind": seen["kind"].encode()})
            for path, seen in fields["paths"].items()
        }
        return CapturePlan(fields["base"], fields["full"], paths), [
            path.rstrip("/") for path in fields["only"]
        ]
    except FileNotFoundError:
        fix = "run `realm capture-plan` again"
        raise RealmError(codes.PLAN_ABSENT, "capture plan is absent; re-plan", fix) from None
    except ValueError, KeyError, TypeError, AttributeError:
        raise codes.stale("the plan's file is damaged") from None
    finally:
        file.unlink(missing_ok=True)
