"""One workspace's profiles, each kept for as long as the files that it came from stay the same."""

import trio

from realm.policy import profile
from realm.policy.profile import Asker, Profile

_KEPT = 16


class Profiles:
    def __init__(self, workspace: str) -> None:
        self._workspace = workspace
        self._kept: dict[Asker, Profile] = {}
        self._building = trio.Lock()

    def clear(self) -> None:
        self._kept.clear()

    async def get(self, asker: Asker) -> Profile:
        known = self._kept.get(asker)
        if known and known.witness.holds():
            return known
        async with self._building:
            # Of many callers who arrive together, one does the work.
            latest = self._kept.get(asker)
            if latest and latest is not known and latest.witness.holds():
                return latest
            built = await trio.to_thread.run_sync(
                profile.build, self._workspace, asker, abandon_on_cancel=True
            )
            if len(self._kept) >= _KEPT:
                self.clear()
            self._kept[asker] = built
            return built
