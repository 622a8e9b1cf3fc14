"""The three requests that Realm makes of an Anda server, and the shapes that it expects back."""

import json
import ssl
from functools import cache
from typing import Annotated, Any

import cbor2
import httpx
import trio
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from realm.ports import RealmError
from realm_anda.settings import (
    ANDA_CALL_FAILED,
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
        "point url under [drivers.anda] at Anda 0.9 or later, then run `realm retry`",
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

    async def _discover[S: Shape](self, shape: type[S], path: str) -> S:
        """Anonymously: no credential goes to a server whose shape is not known yet."""
        status, body = await self._send("GET", f"/.well-known/{path}", HANDSHAKE_SECONDS)
        if status >= 500 or status in (408, 429):
            raise _unreachable(f"it answers with status {status}")
        if status != 200:
            raise mismatch(f"/.well-known/{path} answers with status {status}")
        return _shaped(shape, body)

    async def information(self) -> Information:
        return await self._discover(Information, "information")

    async def card(self) -> Card:
        return await self._discover(Card, f"agents/{self._settings.engine}")

    async def call(self, method: str, argument: object, token: str | None) -> dict[str, Any]:
        # CBOR, because the way that JSON spells bytes differs between Anda's versions.
        headers = {"Content-Type": "application/cbor", "Accept": "application/cbor"}
        status, body = await self._send(
            "POST",
            f"/{self._settings.engine}",
            self._settings.call_timeout,
            headers=headers | ({"Authorization": f"Bearer {token}"} if token else {}),
            content=cbor2.dumps({"method": method, "params": cbor2.dumps([argument])}),
        )
        if status != 200:
            fix = "check token_file" if status in (401, 403) else "see the server's log"
            raise RealmError(ANDA_CALL_FAILED, f"the server answers with status {status}", fix)
        try:
            reply = cbor2.loads(body)
            if "Err" in reply:
                raise failed(reply["Err"], token)
            return dict(cbor2.loads(reply["Ok"]))
        except cbor2.CBORError, ValueError, KeyError, TypeError:
            raise mismatch(f"its reply to {method} has the wrong form") from None


def failed(said: object, token: str | None) -> RealmError:
    text = str(said).replace(token, "[token]") if token else str(said)
    return RealmError(ANDA_CALL_FAILED, f"Anda says: {text[:1000]}", "see the server's log")
