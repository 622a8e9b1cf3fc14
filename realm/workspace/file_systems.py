"""Which file system holds a folder, and whether it is one whose behaviour Realm can rely on."""

import re

from realm.folders import within

#: On any other, such as NFS or FUSE, a change may send no event, and a remount may renumber inodes.
LOCAL = frozenset("bcachefs btrfs ecryptfs ext2 ext3 ext4 f2fs jfs overlay tmpfs xfs zfs".split())


def unescape(text: str) -> str:
    """A path as /proc writes it, with octal escapes."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), text)


def mounted() -> dict[str, str]:
    """The kind of file system at each mount point."""
    with open("/proc/self/mountinfo", errors="surrogateescape", newline="\n") as table:
        return {unescape(line.split(" ")[4]): line.split(" - ")[1].split()[0] for line in table}


def mount_point(path: str, kinds: dict[str, str]) -> str:
    return max((point for point in kinds if within(path, point)), key=len, default="/")


def sends_events(root: str) -> bool:
    kinds = mounted()
    holder = mount_point(root, kinds)
    return all(kinds[point] in LOCAL for point in kinds if point == holder or within(point, root))
