"""One client's connection: who it is, then requests and replies in turn."""

import logging
import os

from realm import wire
from realm.daemon.client import Client
from realm.daemon.hangups import Hangups
from realm.daemon.state import Daemon
from realm.kernel import errors
from realm.kernel.failures import to_realm_error
from realm.operations import pipeline
from realm.operations.call import Call, close_all
from realm.protocol.async_wire import AsyncChannel

log = logging.getLogger(__name__)


async def serve(daemon: Daemon, channel: AsyncChannel, hangups: Hangups) -> None:
    try:
        with hangups.until_gone(channel.socket.fileno()):
            if await _greet(daemon, channel):
                await _answer(daemon, channel, Client(**await channel.areceive()))
    except EOFError, ConnectionError:
        return
    except Exception:
        log.exception("dropped a connection")
    finally:
        channel.close()


async def _greet(daemon: Daemon, channel: AsyncChannel) -> bool:
    _, uid = wire.peer_of(channel.socket)
    if uid != os.geteuid():
        log.warning("refused a connection from user %d", uid)
        return False
    greeting = await channel.read_exactly(wire.GREETING_SIZE)
    if greeting != wire.GREETING and greeting.startswith(b"realm ") and not daemon.workspaces.busy:
        daemon.retiring.set()
    if daemon.retiring.is_set():
        channel.send_some(wire.RETIRING)
        return False
    channel.send_some(wire.GREETING)
    return greeting == wire.GREETING


async def _answer(daemon: Daemon, channel: AsyncChannel, client: Client) -> None:
    with daemon.connection(client.workspace) as activity:
        while not daemon.retiring.is_set():
            name, params = await channel.areceive()
            daemon.count_request(channel.last_size)
            if name is None:
                # The answer to a question whose command has been killed since.
                close_all(channel.take_fds())
                continue
            try:
                result = await pipeline.perform(
                    Call(daemon, channel, client, activity), name, params
                )
                await channel.asend(("ok", result))
            except EOFError, BrokenPipeError:
                raise
            except Exception as failure:
                error = to_realm_error(failure, f"carry out {name}", errors.INTERNAL_ERROR)
                await channel.asend(("error", error.as_dict()))
            close_all(channel.take_fds())
