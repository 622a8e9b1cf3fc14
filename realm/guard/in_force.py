"""Which covers the running sandbox has, so that a pass sends only those that it may lack."""

from realm.ports import Cover

#: The inode of a folder and a name in it. A cover stays there when a command moves the folder.
Place = tuple[int, str]
#: A cover, and what is known of the file beneath it. A cover falls off a file that is replaced.
Stamped = tuple[Cover, object]


def place_of(cover: Cover) -> Place:
    return cover.folder, cover.path.rpartition("/")[2]


class InForce:
    def __init__(self, *, bare: bool = False) -> None:
        #: Whether the sandbox is new, and has had none yet.
        self.bare = bare
        #: The paths that the host may have replaced since.
        self.touched: set[str] = set()
        self._applied: dict[Place, Stamped] = {}
        self._wanted: list[Stamped] = []

    def doubt_all(self) -> None:
        self._applied = {place: (cover, None) for place, (cover, _) in self._applied.items()}

    def lacking(self, wanted: list[Stamped]) -> list[Cover]:
        self._wanted = [one for one in wanted if self._lacks(*one)]
        return [cover for cover, _ in self._wanted]

    def _lacks(self, cover: Cover, stamp: object) -> bool:
        applied = self._applied.get(place_of(cover))
        if cover.kind == "lift":
            return applied is not None and applied[0].kind != "lift"
        return applied != (cover, stamp) or cover.path in self.touched

    def confirm(self, missed: list[str]) -> None:
        """The sandbox has taken what was lacking, but for these."""
        self.touched, self.bare = set(missed), False
        taken = (one for one in self._wanted if one[0].path not in self.touched)
        self._applied |= {place_of(one[0]): one for one in taken}
        self._wanted = []
