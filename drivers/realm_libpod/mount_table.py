"""Finds the mounts of a running container that Realm did not ask for.

Podman adds some only as it starts the container, and `inspect` never shows those.
"""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePath

from realm_libpod.hardening import Bind

#: The OCI runtime fills and masks these in its own way.
_KERNELS = ("/proc", "/sys", "/dev")
#: Podman writes these files for each container. They hold nothing of the host's.
_GENERATED = {
    "/run/.containerenv": ".containerenv",
    **{f"/etc/{name}": name for name in ("hosts", "hostname", "resolv.conf", "passwd", "group")},
    # Only in FIPS mode.
    "/etc/crypto-policies/config": "fips-config",
}


@dataclass(frozen=True)
class Entry:
    device: str
    #: The path within its file system of what is shown at `point`.
    root: PurePath
    point: PurePath
    kind: str


def parse(mountinfo: bytes) -> list[Entry]:
    def path(field: bytes) -> PurePath:
        return PurePath(
            os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda m: b"%c" % int(m[1], 8), field))
        )

    rows = (line.split(b" ") for line in mountinfo.split(b"\n") if line)
    return [
        Entry(row[2].decode(), path(row[3]), path(row[4]), os.fsdecode(row[row.index(b"-") + 1]))
        for row in rows
    ]


def read(pid: int | str) -> list[Entry]:
    return parse(Path(f"/proc/{pid}/mountinfo").read_bytes())


def _podmans_name(entry: Entry, container: str) -> str:
    """Its path in the folder that Podman keeps for this container, if it is there."""
    return str(entry.root).partition(f"/{container}/userdata/")[2]


def _is_copy(entry: Entry, container: str) -> bool:
    """Podman shows a copy of each of the host's paths that `mounts.conf` lists."""
    return _podmans_name(entry, container) not in ("", _GENERATED.get(str(entry.point)))


def removable_copies(table: list[Entry], container: str) -> list[str]:
    """Where those copies are, except any that would take another mount with it."""
    others = [entry.point for entry in table if not _is_copy(entry, container)]
    points = {entry.point for entry in table if _is_copy(entry, container)}
    return sorted(
        str(point)
        for point in points
        if points.isdisjoint(point.parents) and not any(p.is_relative_to(point) for p in others)
    )


def unexpected(
    table: list[Entry], container: str, binds: Iterable[Bind], host: list[Entry]
) -> list[str]:
    """The mount points that neither `binds` nor the container's own file systems account for."""
    bound = set()
    for bind in binds:
        bound.add(PurePath(bind.target))
        # A bind is recursive, so it brings along what the host has mounted beneath its source.
        beneath = (one.point for one in host if one.point.is_relative_to(bind.source))
        bound.update(bind.target / point.relative_to(bind.source) for point in beneath)
    hosts_devices = {entry.device for entry in host}
    top = next(entry for entry in table if entry.point == PurePath("/"))

    def expected(entry: Entry) -> bool:
        if _podmans_name(entry, container):
            return not _is_copy(entry, container)
        return (
            entry.point in bound
            or any(map(entry.point.is_relative_to, _KERNELS))
            or (entry.kind == "tmpfs" and entry.device not in hosts_devices)
            # The root, and in FIPS mode a part of it once more.
            or (entry.device == top.device and entry.root.is_relative_to(top.root))
        )

    return sorted({str(entry.point) for entry in table if not expected(entry)})


def as_mounted(bind: Bind, pid: int) -> Bind:
    """With no symlink in either path. An image may have one, such as /home, on a target's way."""
    done, ahead = PurePath("/"), list(PurePath(bind.target).parts)
    # Linux follows no more links than this.
    links = 40
    while ahead:
        step = PurePath(os.path.normpath(done / ahead.pop(0)))
        if links and os.path.islink(inside := f"/proc/{pid}/root{step}"):
            links -= 1
            ahead[:0] = PurePath(os.readlink(inside)).parts
        else:
            done = step
    return Bind(os.path.realpath(bind.source), str(done), bind.writable)
