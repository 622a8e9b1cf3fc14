"""The allow-list: what its entries mean, and which addresses a name may lead to. It does no I/O."""

import difflib
import ipaddress
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

LOCALHOST = "localhost"
WEB_PORTS = (80, 443)
PRESETS = {
    name: tuple(hosts.split())
    for name, hosts in {
        "pypi": "pypi.org files.pythonhosted.org",
        "npm": "registry.npmjs.org registry.yarnpkg.com",
        "cargo": "crates.io index.crates.io static.crates.io",
        "go": "proxy.golang.org sum.golang.org",
        "github": "github.com github.com:22 api.github.com codeload.github.com "
        "raw.githubusercontent.com objects.githubusercontent.com "
        "release-assets.githubusercontent.com",
        "anthropic": "api.anthropic.com:443",
        "openai": "api.openai.com:443",
        "openrouter": "openrouter.ai:443",
        "claude": "api.anthropic.com:443 claude.ai:443 platform.claude.com:443",
        "codex": "api.openai.com:443 auth.openai.com:443 chatgpt.com:443",
        "gemini": "generativelanguage.googleapis.com:443 cloudcode-pa.googleapis.com:443 "
        "oauth2.googleapis.com:443",
        "opencode": "opencode.ai:443 models.dev:443",
    }.items()
}
AGENTS = ("claude", "codex", "gemini", "opencode")
_SCHEMES = {"ssh": 22, "git+ssh": 22, "git": 9418, "postgres": 5432, "postgresql": 5432}
_SCHEMES |= {"mysql": 3306, "redis": 6379, "mongodb": 27017}
_WEB_SCHEMES = ("", "http", "https", "ws", "wss", "git+https")
_LABEL = r"[a-z0-9_][a-z0-9_-]{0,62}"
NAME = re.compile(rf"(?=.{{1,253}}\Z)({_LABEL}\.)*(?!(\d+|0x[0-9a-f]*)\Z){_LABEL}")
#: The sandbox knows each name by an address from here. It is reserved for benchmarks.
STAND_INS = ipaddress.IPv4Network("198.18.0.0/15")
_NAT64 = ipaddress.IPv6Network("64:ff9b::/96")
# Cloud metadata services that are not link-local.
_METADATA = ("fd00:ec2::254", "fd20:ce::254", "100.100.100.200", "168.63.129.16")

Kind = Literal["public", "private", "loopback", "link-local"]


class Endpoint(NamedTuple):
    #: A name, `*.` and a name, an IPv4 address, or `localhost`.
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"

    @property
    def entry(self) -> str:
        """The shortest entry that allows it."""
        return self.host if self.port in WEB_PORTS and self.host != LOCALHOST else str(self)


def normalize(given: str) -> str:
    """The entry that the user meant. A ValueError says what is wrong, and repeats no URL."""
    text = given.strip()
    if text.lower() in PRESETS:
        return text.lower()
    if scp := re.fullmatch(r"[\w.-]+@([\w.-]+):(?!\d+\Z).*", text):
        text = f"ssh://{scp[1]}"
    try:
        url = urlsplit(text if "://" in text else f"//{text}")
        host, port = (url.hostname or "").removesuffix("."), url.port
        wildcard = "*." if host.startswith(("*.", ".")) else ""
        host = host.partition(".")[2] if wildcard else host
        host = host if host.isascii() else host.encode("idna").decode()
    except ValueError:
        raise ValueError("write it as HOST or HOST:PORT, with a port from 1 to 65535") from None
    if port is None and url.scheme not in _WEB_SCHEMES:
        port = _SCHEMES.get(url.scheme, 0)
    if port == 0:
        raise ValueError("write it as HOST:PORT, with a port from 1 to 65535")
    if not url.scheme and re.fullmatch(r"/\d+", url.path):
        raise ValueError("name one address, not a range")
    host = _checked(host, bool(wildcard), port)
    return wildcard + host + (f":{port}" if port else "")


def _checked(host: str, wildcard: bool, port: int | None) -> str:
    if not wildcard and (host == LOCALHOST or is_address(host)):
        if host == LOCALHOST or host in ("127.0.0.1", "::1", "0.0.0.0"):
            if not port:
                raise ValueError("name the service's port, as in localhost:5432")
            return LOCALHOST
        if ":" in host or host.startswith("127.") or ipaddress.ip_address(host) in STAND_INS:
            raise ValueError("use the host's name, or localhost:PORT")
        if ipaddress.ip_address(host).is_multicast or host.startswith(("0.", "255.")):
            raise ValueError("that is not the address of one host")
        return host
    if not NAME.fullmatch(host) or (wildcard and "." not in host):
        raise ValueError("write it as example.com, *.example.com or example.com:8080")
    if "." not in host and not port:
        near = difflib.get_close_matches(host, PRESETS, n=1)
        presets = f"did you mean {near[0]}?" if near else f"the presets are {', '.join(PRESETS)}"
        raise ValueError(f"give a host like that a port, as in {host}:443; {presets}")
    return host


def is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def endpoints(entries: Iterable[str]) -> frozenset[Endpoint]:
    """`entries` are normalized."""
    parts = (one.partition(":") for entry in entries for one in PRESETS.get(entry, (entry,)))
    return frozenset(
        Endpoint(host, number)
        for host, _, port in parts
        for number in ([int(port)] if port else WEB_PORTS)
    )


def kind_of(address: str) -> Kind:
    ip = ipaddress.ip_address(address.partition("%")[0])
    if isinstance(ip, ipaddress.IPv6Address):
        carried = ipaddress.IPv4Address(int(ip) & 0xFFFFFFFF) if ip in _NAT64 else None
        ip = ip.ipv4_mapped or ip.sixtofour or carried or ip
    if ip.is_loopback or ip.is_unspecified or (ip.version == 4 and ip.packed[0] == 0):
        return "loopback"
    if ip.is_link_local or str(ip) in _METADATA:
        return "link-local"
    is_local = ip.is_multicast or ip.is_reserved or getattr(ip, "is_site_local", False)
    return "public" if ip.is_global and not is_local else "private"


def _ports(listed: frozenset[Endpoint], host: str) -> set[int]:
    return {
        port
        for pattern, port in listed
        if pattern == host or (pattern[0] == "*" and host.endswith(pattern[1:]))
    }


@dataclass(frozen=True)
class AllowList:
    allowed: frozenset[Endpoint] = frozenset()
    #: Those of them that may lead to a private address.
    private: frozenset[Endpoint] = frozenset()

    def ports(self, host: str) -> set[int]:
        return _ports(self.allowed, host)

    def lacks(self, target: Endpoint, address: str) -> str | None:
        """The arguments of `realm allow` without which `target` may not lead to `address`."""
        kind = kind_of(address)
        if kind == "public" or Endpoint(address, target.port) in self.allowed:
            return None
        if kind == "private":
            allowed = target.port in _ports(self.private, target.host)
            return None if allowed else f"--private {target.entry}"
        needed = Endpoint(LOCALHOST if kind == "loopback" else address, target.port)
        return None if needed in self.allowed else str(needed)


def preset_with(target: Endpoint) -> str | None:
    return next((name for name in (*AGENTS, *PRESETS) if target in endpoints([name])), None)
