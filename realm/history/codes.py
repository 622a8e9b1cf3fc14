"""The errors of history."""

from pathlib import Path

from realm.kernel.errors import Code, RealmError

CHECKPOINT_NOT_FOUND = Code("CHECKPOINT_NOT_FOUND")
HISTORY_DAMAGED = Code("HISTORY_DAMAGED")
HISTORY_TOO_LARGE = Code("HISTORY_TOO_LARGE")
HISTORY_TOO_NEW = Code("HISTORY_TOO_NEW")
NOTHING_TO_UNDO = Code("NOTHING_TO_UNDO")
PLAN_ABSENT = Code("PLAN_ABSENT")
PLAN_STALE = Code("PLAN_STALE")
UNDO_CONFLICT = Code("UNDO_CONFLICT")


def damaged(what: str, folder: Path) -> RealmError:
    fix = f"try another checkpoint or other paths; to start afresh, delete {folder}"
    return RealmError(HISTORY_DAMAGED, f"the stored history is damaged: {what}", fix)


def stale(why: str) -> RealmError:
    return RealmError(PLAN_STALE, f"{why}; re-plan", "run `realm capture-plan` again")
