"""The SDK for asyncio and trio. Each call is `Box`'s own, on a thread; cancelling one ends it."""

import functools
import math
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Concatenate

import anyio
import anyio.to_thread

from realm.client.arguments import StrPath
from realm.client.box import Box, embedded_caller
from realm.client.connection import Caller


def _awaited[**P, T](
    method: Callable[Concatenate[Box, P], T],
) -> Callable[Concatenate[AsyncBox, P], Coroutine[Any, Any, T]]:
    async def call(self: AsyncBox, /, *args: P.args, **kwargs: P.kwargs) -> T:
        with self._lent() as box:
            return await _on_thread(functools.partial(method, box, *args, **kwargs))

    return functools.update_wrapper(call, method)


def _iterated[**P, T](
    method: Callable[Concatenate[Box, P], Iterator[T]],
) -> Callable[Concatenate[AsyncBox, P], AsyncGenerator[T]]:
    async def iterate(self: AsyncBox, /, *args: P.args, **kwargs: P.kwargs) -> AsyncGenerator[T]:
        with self._lent() as box:
            items = ([item] for item in method(box, *args, **kwargs))
            while taken := await _on_thread(lambda: next(items, None)):
                yield taken[0]

    return functools.update_wrapper(iterate, method)


async def _on_thread[T](work: Callable[[], T]) -> T:
    # The default pool has 40 threads, and the 41st command would wait for one of the others.
    unlimited = anyio.CapacityLimiter(math.inf)
    return await anyio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=unlimited)


class AsyncBox:
    """`Box`, with methods to await or to iterate with `async for`. Tasks may share it."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._idle: list[Box] = []

    @property
    def workspace(self) -> str:
        return self._caller.workspace

    async def __aenter__(self) -> AsyncBox:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    @contextmanager
    def _lent(self) -> Iterator[Box]:
        """A box for one call alone, so that ending that call disturbs no other."""
        box = self._idle.pop() if self._idle else Box(self._caller)
        try:
            yield box
        except BaseException:
            box.interrupt()
            box.close()
            raise
        self._idle.append(box)

    call = _awaited(Box.call)
    run = _awaited(Box.run)
    detach = _awaited(Box.detach)
    ps = _awaited(Box.ps)
    kill = _awaited(Box.kill)
    read = _awaited(Box.read)
    write = _awaited(Box.write)
    edit = _awaited(Box.edit)
    ls = _awaited(Box.ls)
    allow = _awaited(Box.allow)
    allow_files = _awaited(Box.allow_files)
    allow_env = _awaited(Box.allow_env)
    share = _awaited(Box.share)
    review = _awaited(Box.review)
    accept = _awaited(Box.accept)
    reject = _awaited(Box.reject)
    forward = _awaited(Box.forward)
    init = _awaited(Box.init)
    trust = _awaited(Box.trust)
    why = _awaited(Box.why)
    audit_verify = _awaited(Box.audit_verify)
    checkpoint = _awaited(Box.checkpoint)
    capture_plan = _awaited(Box.capture_plan)
    seal = _awaited(Box.seal)
    log = _awaited(Box.log)
    diff = _awaited(Box.diff)
    patch = _awaited(Box.patch)
    undo = _awaited(Box.undo)
    restore = _awaited(Box.restore)
    gc = _awaited(Box.gc)
    up = _awaited(Box.up)
    down = _awaited(Box.down)
    status = _awaited(Box.status)
    retry = _awaited(Box.retry)
    reap = _awaited(Box.reap)
    workspaces = _awaited(Box.workspaces)
    forget = _awaited(Box.forget)
    adopt = _awaited(Box.adopt)
    stream = _iterated(Box.stream)
    logs = _iterated(Box.logs)
    events = _iterated(Box.events)
    audit = _iterated(Box.audit)


def connect_async(
    path: StrPath | None = None, *, start: bool = True, env: Mapping[str, str] | None = None
) -> AsyncBox:
    """As `connect`."""
    return AsyncBox(embedded_caller(path, start, env))
