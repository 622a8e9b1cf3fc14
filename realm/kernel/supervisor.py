"""Keeps a runtime running in its sandbox, and gives up when it crashes in a loop."""

import logging
from collections.abc import Callable

import trio

from realm.kernel import errors
from realm.kernel.backoff import RUNTIME, Backoff
from realm.kernel.errors import RealmError
from realm.kernel.failures import bounded, to_realm_error
from realm.ports import Runtime, Sandbox

log = logging.getLogger(__name__)

CRASH_LOOP = 5
HEALTHY_SECONDS = 60
POLL_SECONDS = 1
CALL_SECONDS = 20


async def supervise(
    runtime: Runtime,
    sandbox: Sandbox,
    report: Callable[[RealmError | None], None],
    *,
    backoff: Backoff = RUNTIME,
    clock: Callable[[], float] = trio.current_time,
) -> None:
    """Run until cancelled or in a crash loop. `report` hears each failure, and None when up."""
    failures = 0
    while True:
        born = None
        try:
            async with trio.open_nursery() as tasks:
                with bounded(CALL_SECONDS, "start the runtime"):
                    await runtime.start(sandbox, tasks)
                born = clock()
                report(None)
                await _watch(runtime)
        except Exception as raw:
            failure = to_realm_error(raw, "keep the runtime running")
        healthy = born is not None and clock() - born >= HEALTHY_SECONDS
        failures = 1 if healthy else failures + 1
        log.warning("runtime failure %d in a row: %s", failures, failure)
        if failures == CRASH_LOOP:
            raise RealmError(
                runtime.crash_loop,
                f"the runtime failed {CRASH_LOOP} times in a row; last: {failure.reason}",
                f"{failure.fix}; then run `realm retry`",
            )
        report(failure)
        try:
            with bounded(CALL_SECONDS, "stop the runtime"):
                await runtime.stop()
        except RealmError as error:
            log.warning("%s", error)
        await trio.sleep(backoff.delay(failures - 1))


async def _watch(runtime: Runtime) -> None:
    while True:
        await trio.sleep(POLL_SECONDS)
        with bounded(CALL_SECONDS, "ask whether the runtime is alive"):
            if not await runtime.alive():
                raise RealmError(errors.DRIVER_FAILED, "the runtime ended", errors.SEE_THE_LOG)
