import pytest

from realm.history.entries import FILE, FOLDER, Entry
from realm.sync.reconcile import AGREED, CONFLICT, IN, OUT, reconcile

OLD, MINE, THEIRS = (Entry(FILE, 0o644, 1, digest) for digest in (b"0", b"1", b"2"))
DIR = Entry(FOLDER, 0o755)


def verdicts(rows, units=None):
    return reconcile(*({path: row[n] for path, row in rows.items()} for n in range(3)), units)


@pytest.mark.parametrize(
    ("base", "folder", "copy", "verdict"),
    [
        (OLD, MINE, MINE, AGREED),
        (OLD, MINE, OLD, IN),
        (OLD, None, OLD, IN),
        (OLD, OLD, THEIRS, OUT),
        (OLD, OLD, None, OUT),
        (OLD, MINE, None, IN),
        (OLD, None, THEIRS, OUT),
        (OLD, MINE, THEIRS, CONFLICT),
        (None, MINE, THEIRS, CONFLICT),
        (None, MINE, None, IN),
    ],
)
def test_one_path(base, folder, copy, verdict):
    assert verdicts({"a": (base, folder, copy)}) == {"a": verdict}


def test_a_folder_stays_for_what_either_side_has_added_to_it():
    assert verdicts({"d": (DIR, DIR, None), "d/a": (None, MINE, None)}) == {"d": IN, "d/a": IN}
    assert verdicts({"d": (DIR, None, DIR), "d/a": (None, None, THEIRS)}) == {"d": OUT, "d/a": OUT}


def test_where_a_file_meets_a_folder_the_users_wins():
    assert verdicts({"d": (DIR, DIR, THEIRS), "d/a": (OLD, MINE, None)})["d"] is CONFLICT
    assert verdicts({"d": (DIR, MINE, DIR), "d/a": (OLD, None, THEIRS)})["d/a"] is CONFLICT


def test_a_unit_crosses_whole_or_not_at_all():
    rows = {"HEAD": (OLD, OLD, THEIRS), "index": (OLD, MINE, OLD), "other": (OLD, OLD, THEIRS)}
    units = {"HEAD": "git", "index": "git"}
    assert verdicts(rows, units) == {"HEAD": CONFLICT, "index": IN, "other": OUT}
