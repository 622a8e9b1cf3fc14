"""Reads a caller's proxy variables as curl does, and says which proxy a connection goes through."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network
from urllib.parse import unquote_to_bytes, urlsplit

from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.policy.hosts import LOCALHOST, NAME, Endpoint, is_address


@dataclass(frozen=True)
class Proxy:
    scheme: str
    host: str
    port: int
    login: bytes | None = field(repr=False)


@dataclass(frozen=True)
class Proxies:
    http: Proxy | None
    https: Proxy | None
    #: The text of `NO_PROXY`.
    direct: str

    def route(self, target: Endpoint) -> Proxy | None:
        proxy = self.http if target.port == 80 else self.https
        if not proxy or target.host == LOCALHOST:
            return None
        for entry in self.direct.split(",") if is_address(target.host) else ():
            with suppress(ValueError):
                if ip_address(target.host) in ip_network(entry.strip(), strict=False):
                    return None
        from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

        direct = {"no": self.direct.replace("*.", ".")}
        return None if proxy_bypass_environment(str(target), direct) else proxy


def proxies_in(env: Mapping[str, str]) -> Proxies | None:
    """None if `env` says nothing of proxies. A name in lower case wins."""

    def first_set(*kinds: str) -> str | None:
        names = (name for kind in kinds for name in (f"{kind}_proxy", f"{kind.upper()}_PROXY"))
        return next(filter(env.get, names), None)

    http, https, direct = first_set("http", "all"), first_set("https", "all"), first_set("no")
    if not (http or https or direct):
        return None
    return Proxies(
        _parse(http, env[http]) if http else None,
        _parse(https, env[https]) if https else None,
        env[direct] if direct else "",
    )


def _parse(variable: str, text: str) -> Proxy:
    """The error does not repeat the text, which may hold a password."""

    def unusable(why: str, fix: str) -> RealmError:
        reason = f"cannot use the proxy in your {variable}: {why}"
        return RealmError(errors.SCHEMA_INVALID, reason, f"{fix}, or unset {variable}")

    try:
        text.encode()
    except UnicodeEncodeError:
        raise unusable("it is not UTF-8 text", "write other bytes as %E9 and the like") from None
    try:
        url = urlsplit(text.strip() if "://" in text else f"http://{text.strip()}")
        host, port = (url.hostname or "").encode("idna").decode(), url.port or 80
    except ValueError:
        host = ""
    if not (is_address(host) or NAME.fullmatch(host.removesuffix("."))):
        fix = "write it as http://HOST:PORT or http://USER:PASSWORD@HOST:PORT"
        raise unusable("its host or its port is not valid", fix)
    login = unquote_to_bytes(f"{url.username}:{url.password or ''}") if url.username else None
    return Proxy(url.scheme, host, port, login)
