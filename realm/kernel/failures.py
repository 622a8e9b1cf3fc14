"""Turns whatever a plugin raises into a coded error, and holds plugin calls to deadlines."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import trio

from realm.kernel import errors
from realm.kernel.errors import Code, RealmError

log = logging.getLogger(__name__)


def to_realm_error(failure: Exception, doing: str, code: Code = errors.DRIVER_FAILED) -> RealmError:
    """The coded form of `failure`. A raw one may hold a secret, so only the log gets its text."""
    first = failure
    while isinstance(first, ExceptionGroup):
        first = first.exceptions[0]
    if isinstance(first, RealmError):
        return first
    log.error("failed to %s", doing, exc_info=failure)
    if isinstance(first, OSError) and first.errno in errors.OUT_OF_RESOURCES:
        return errors.from_os_error(first, doing)
    return RealmError(code, f"failed to {doing}: {type(first).__name__}", errors.SEE_THE_LOG)


@contextmanager
def bounded(seconds: float, doing: str, code: Code = errors.TOOL_TIMEOUT) -> Iterator[None]:
    """Cancel the block after `seconds`, and let only coded errors out of it."""
    with trio.move_on_after(seconds) as scope:
        try:
            yield
        except RealmError:
            raise
        except Exception as failure:
            raise to_realm_error(failure, doing) from failure
    if scope.cancelled_caught:
        raise RealmError(code, f"could not {doing} within {seconds:g} s", errors.SEE_THE_LOG)
