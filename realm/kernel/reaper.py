"""Removes sandboxes that no session owns, and then the records that named them."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import trio

from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.kernel.failures import bounded
from realm.kernel.store import Store, Target
from realm.ports import SandboxDriver

log = logging.getLogger(__name__)

SWEEP_SECONDS = 20


@dataclass(frozen=True)
class Reaped:
    sandboxes_removed: int = 0
    records_deleted: int = 0
    failures: tuple[RealmError, ...] = ()


async def sweep(driver: SandboxDriver, doomed: Callable[[str], bool]) -> int:
    """Remove this state folder's `doomed` sandboxes, prove that they are gone, and count them."""
    found = [session for session in await driver.list() if doomed(session)]
    for session in found:
        await driver.remove(session)
    if found and (survivors := sorted(set(found) & set(await driver.list()))):
        raise RealmError(
            errors.REALM_STOPPING,
            f"the sandbox of session {', '.join(survivors)} is still there after its removal",
            "run `realm down` or `realm reap` again; `realm doctor` checks the driver",
        )
    return len(found)


async def reap(
    store: Store,
    open_driver: Callable[[Target], SandboxDriver],
    is_live: Callable[[str], bool],
    *,
    always: Iterable[Target],
    installed: Callable[[], Iterable[Target]],
) -> Reaped:
    """Sweep first and delete records second. The caller holds the state folder's lock.

    Drivers that records name are swept, and so are those in `always`. A corrupt record could
    have named any driver, so one of those brings in all that are `installed`.
    """
    named: dict[str, Target | None] = {}
    for session in store.list():
        if not is_live(session):
            try:
                named[session] = store.read(session).target()
            except RealmError as error:
                log.warning("%s", error)
                named[session] = None

    wanted = [*filter(None, named.values()), *always]
    if None in named.values():
        wanted += installed()
    by_driver: dict[str, list[Target]] = {}
    for target in wanted:
        if target not in by_driver.setdefault(target.driver, []):
            by_driver[target.driver].append(target)

    counts: list[int] = []
    failed: list[tuple[Target, RealmError]] = []

    async def sweep_each(targets: list[Target]) -> None:
        # In turn: two targets of one driver may see the same sandbox.
        for target in targets:
            try:
                with bounded(SWEEP_SECONDS, f"sweep the {target.driver} driver"):
                    counts.append(await sweep(open_driver(target), lambda s: not is_live(s)))
            except RealmError as error:
                log.warning("%s", error)
                failed.append((target, error))

    async with trio.open_nursery() as tasks:
        for targets in by_driver.values():
            tasks.start_soon(sweep_each, targets)

    unswept = [target for target, _ in failed]
    done = [s for s, target in named.items() if not (target in unswept if target else unswept)]
    for session in done:
        store.delete(session)
    return Reaped(sum(counts), len(done), tuple(error for _, error in failed))
