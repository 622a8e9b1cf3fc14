"""The requests that Realm makes of an Anda server, and the shapes that it expects back."""

import json
import ssl
from functools import cache
from typing import Annotated, Any

import cbor2
import httpx
import trio
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from realm.ports import RealmError
from realm_anda import credentials
from realm_anda.credentials import Credentials
from realm_anda.refusals import WANTS_API_KEY, refusal
from realm_anda.settings import (
    ANDA_CALL_FAILED,
    ANDA_REFUSED,
    ANDA_UNREACHABLE,
    ANDA_VERSION_MISMATCH,
    AndaSettings,
)

HANDSHAKE_SECONDS = 5
MAX_REPLY = 8 << 20


class Shape(BaseModel):
    """Unknown fields are allowed: they vary between versions that otherwise agree."""

    model_config = ConfigDict(strict=True)


class Information(Shape):
    engines: Annotated[list[dict[str, Any]], Field(min_length=1)]
    default_engine: str
    caller: str
    start_time_ms: int


class Definition(Shape):
    name: str
    description: str = ""
    parameters: Any = None


class Function(Shape):
    definition: Definition


class Card(Shape):
    agents: list[Function]
    tools: list[Function]


def mismatch(why: str) -> RealmError:
    return RealmError(
        ANDA_VERSION_MISMATCH,
        f"the server is not an Anda engine server that Realm understands: {why}",
        "point url under [drivers.anda] at Anda 0.9 or later",
    )


def _unreachable(why: str) -> RealmError:
    return RealmError(
        ANDA_UNREACHABLE,
        f"the Anda server cannot be reached: {why}",
        "start it, or correct url under [drivers.anda]",
    )


def _unfinished(why: str) -> RealmError:
    """Not retryable: the tool may have run."""
    fix = "see whether it took effect; call_timeout under [drivers.anda] sets how long to wait"
    return RealmError(ANDA_CALL_FAILED, f"the call was sent, but did not finish: {why}", fix)


def _shaped[S: Shape](shape: type[S], data: bytes) -> S:
    try:
        return shape.model_validate(json.loads(data))
    except ValidationError as error:
        where = ".".join(map(str, error.errors(include_input=False)[0]["loc"]))
        raise mismatch(f"{where or 'its reply'} is missing or has the wrong form") from None
    except ValueError, RecursionError:
        raise mismatch("its reply is not JSON") from None


@cache
def _trust() -> ssl.SSLContext:
    return ssl.create_default_context()


class Server:
    def __init__(self, settings: AndaSettings) -> None:
        self._settings = settings

    async def _send(self, method: str, path: str, seconds: float, **more: Any) -> tuple[int, bytes]:
        # A new client each time: no cookie or connection is kept, and no redirect is followed.
        verify = self._settings.url.startswith("https") and _trust()
        client = httpx.AsyncClient(verify=verify, trust_env=False, timeout=None)
        client.headers["Accept-Encoding"] = "identity"
        try:
            with trio.move_on_after(seconds):
                async with (
                    client,
                    client.stream(method, self._settings.url + path, **more) as reply,
                ):
                    body = bytearray()
                    async for part in reply.aiter_raw():
                        body += part
                        if len(body) > MAX_REPLY:
                            why = f"its reply is over {MAX_REPLY >> 20} MB"
                            raise mismatch(why) if method == "GET" else _unfinished(why)
                    return reply.status_code, bytes(body)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            unsent = method == "GET" or isinstance(error, httpx.ConnectError)
            raise (_unreachable if unsent else _unfinished)(type(error).__name__) from error
        raise (_unreachable if method == "GET" else _unfinished)(f"no answer in {seconds:g} s")

    async def _discover[S: Shape](self, shape: type[S], path: str, sent: Credentials) -> S:
        async def get() -> tuple[int, str, bytes]:
            route = f"/.well-known/{path}"
            status, body = await self._send("GET", route, HANDSHAKE_SECONDS, headers=sent.headers)
            return status, "" if status == 200 else body.decode(errors="replace"), body

        status, said, body = await get()
        # The key goes only to a server that has asked for it in Anda's own words.
        if status == 401 and said.startswith(WANTS_API_KEY) and self._settings.api_key_file:
            sent = Credentials(sent.token, credentials.api_key(self._settings))
            status, said, body = await get()
        if status >= 500 or status in (408, 429):
            raise _unreachable(f"it answers with status {status}")
        if status in (401, 403) or (shape is Card and status in (400, 404)):
            raise refusal(said, sent, status, ANDA_REFUSED)
        if status != 200:
            raise mismatch(f"/.well-known/{path} answers with status {status}")
        return _shaped(shape, body)

    async def information(self) -> Information:
        """With no token, since the server's shape is not known yet."""
        return await self._discover(Information, "information", Credentials())

    async def caller(self, sent: Credentials) -> str:
        """The principal that the server takes these credentials for."""
        return (await self._discover(Information, "information", sent)).caller

    async def card(self) -> Card:
        return await self._discover(Card, f"agents/{self._settings.engine}", Credentials())

    async def call(self, method: str, argument: object, sent: Credentials) -> dict[str, Any]:
        # CBOR, because the way that JSON spells bytes differs between Anda's versions.
        headers = {"Content-Type": "application/cbor", "Accept": "application/cbor"}
        status, body = await self._send(
            "POST",
            f"/{self._settings.engine}",
            self._settings.call_timeout,
            headers=headers | sent.headers,
            content=cbor2.dumps({"method": method, "params": cbor2.dumps([argument])}),
        )
        if status != 200:
            raise refusal(body.decode(errors="replace"), sent, status)
        try:
            reply = cbor2.loads(body)
            if "Err" in reply:
                raise refusal(reply["Err"], sent)
            return dict(cbor2.loads(reply["Ok"]))
        except cbor2.CBORError, ValueError, KeyError, TypeError:
            raise mismatch(f"its reply to {method} has the wrong form") from None
