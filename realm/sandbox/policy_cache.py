"""One workspace's resolved policies, each kept until a file that it came from changes."""

import trio

from realm.sandbox import resolution
from realm.sandbox.resolution import PolicyKey, ResolvedPolicy

_KEPT = 16


class PolicyCache:
    def __init__(self, workspace: str) -> None:
        self._workspace = workspace
        self._kept: dict[PolicyKey, ResolvedPolicy] = {}
        self._building = trio.Lock()

    async def get(self, key: PolicyKey) -> ResolvedPolicy:
        known = self._kept.get(key)
        if known and known.stamps.holds():
            return known
        async with self._building:
            # Of many callers who arrive together, one does the work.
            latest = self._kept.get(key)
            if latest and latest is not known and latest.stamps.holds():
                return latest
            built = await trio.to_thread.run_sync(
                resolution.build, self._workspace, key, abandon_on_cancel=True
            )
            if len(self._kept) >= _KEPT:
                self._kept.clear()
            self._kept[key] = built
            return built
