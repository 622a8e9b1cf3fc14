"""git's objects only ever go out as new files: none of the user's is replaced or removed."""

import os
from collections.abc import Callable

from realm.git.objects import Objects, is_loose_object
from realm.history.entries import FILE, FOLDER, Seen, kind_of
from realm.sync.round import Crossing, Pair, Round
from realm.workspace.tree import ancestors


def add_folders(current: Round, path: str, top: str, *, out: bool) -> None:
    """Make the folders beneath `top` that `path` needs on the side where it arrives."""
    planned = current.outward if out else current.inward
    for up in ancestors(path):
        if len(up) <= len(top) or (up in planned and kind_of(planned[up].seen) == FOLDER):
            return
        pair = current.fresh(up)
        if kind_of(pair.folder if out else pair.copy) == FOLDER:
            current.settle(pair)
            return
        (current.send if out else current.bring)(pair, Crossing(Seen(FOLDER, 0o755)))


class ObjectSync:
    """`borrowed` is whether the sandbox is shown the user's objects, and so needs no copies."""

    def __init__(
        self, current: Round, top: str, host_path: Callable[[str], str], borrowed: bool
    ) -> None:
        self._round = current
        self._top = top
        self._host_path = host_path
        self._borrowed = borrowed
        self.sent: list[str] = []
        self._loose: set[bytes] = set()

    def decide(self, pairs: list[Pair]) -> None:
        # git takes a pack for whole once its index is there.
        ordered = sorted(
            pairs, key=lambda pair: ("/pack/" in pair.path, pair.path.endswith(".idx"))
        )
        self._round.each(ordered, self._decide)

    def _decide(self, pair: Pair) -> None:
        current = self._round
        pair.exact = True
        if self._borrowed:
            pair.folder = current.folder.look(pair.path)
        if pair.copy and pair.copy_changed and not pair.folder and pair.copy.kind == FILE:
            self._send(pair)
        elif current.deleting and not pair.copy:
            # To bring it back now would make the `rm -r` fail.
            current.wait(pair.path)
        elif (
            not self._borrowed
            and bool(pair.folder) != bool(pair.copy)
            and (pair.folder or pair.folder_changed)
        ):
            current.bring(pair, Crossing(pair.folder, keeps_time=True))
            if pair.folder:
                add_folders(current, pair.path, self._top, out=False)
        else:
            current.settle(pair)

    def _send(self, pair: Pair) -> None:
        current = self._round
        assert pair.copy
        if "/pack/" in pair.path[len(self._top) :]:
            self._send_pack(pair.path.rpartition(".")[0])
            return
        name = "".join(pair.path.rsplit("/", 2)[1:])
        is_lfs = pair.path.startswith(f"{self._top}/lfs/")
        if is_lfs or is_loose_object(name, current.copy.chunks(pair.path, pair.copy)):
            self._loose.add(name.encode())
            self._put(pair)
        else:
            current.settle(pair)

    def _send_pack(self, stem: str) -> None:
        current = self._round
        parts = [current.fresh(f"{stem}.{one}") for one in ("pack", "promisor", "idx")]
        pack, _, index = parts
        is_whole = index.copy and pack.copy and index.copy.kind == pack.copy.kind == FILE
        is_new = (
            is_whole
            and index.copy
            and self._has_news(
                current.copy.read(index.path, index.copy), len(stem.rpartition("-")[2])
            )
        )
        for part in parts:
            part.exact = True
            if is_new and kind_of(part.copy) == FILE and not part.folder:
                self._put(part)
            else:
                current.settle(part)

    def _has_news(self, index: bytes, digits: int) -> bool:
        folder = f"{self._host_path(self._top)}/objects"
        if not os.path.isdir(folder):
            return True
        with Objects(folder, digits) as objects:
            return objects.lacks_any(index, self._loose)

    def _put(self, pair: Pair) -> None:
        self._round.send(pair, Crossing(pair.copy))
        add_folders(self._round, pair.path, self._top, out=True)
        self.sent.append(pair.path)
