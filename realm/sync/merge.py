"""Merges two versions of a text file by lines."""

MAX_BYTES = 1 << 20


def by_lines(base: bytes, one: bytes, other: bytes) -> bytes | None:
    """None if they changed the same lines, or are not text."""
    from merge3 import Merge3

    if any(b"\0" in data for data in (base, one, other)):
        return None
    merged: list[bytes] = []
    groups = Merge3(base.splitlines(True), one.splitlines(True), other.splitlines(True))
    for kind, lines, *_ in groups.merge_groups():
        if kind == "conflict":
            return None
        merged += lines
    return b"".join(merged)
