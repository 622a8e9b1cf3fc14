"""`[drivers.anda]`, and the bridge's codes."""

import ipaddress
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from realm.ports import AbsolutePath, Code, Model

ANDA_UNREACHABLE = Code("ANDA_UNREACHABLE", retryable=True)
ANDA_VERSION_MISMATCH = Code("ANDA_VERSION_MISMATCH")
ANDA_REFUSED = Code("ANDA_REFUSED")
ANDA_CALL_FAILED = Code("ANDA_CALL_FAILED")


def _server_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        well_formed = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        well_formed = False
    if "@" in url:
        raise ValueError("a URL cannot hold a user name or password; use token_file")
    if not well_formed or set(url) & set("?# ") or not url.isprintable():
        raise ValueError("it should be like http://127.0.0.1:8042, with no query")
    return url.rstrip("/")


def keeps_secrets(url: str) -> bool:
    """Whether a token sent there stays unseen: by TLS, or by never leaving this machine."""
    parts = urlsplit(url)
    try:
        return parts.scheme == "https" or ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:
        return parts.hostname == "localhost"


class AndaSettings(Model):
    url: Annotated[str, AfterValidator(_server_url)]
    #: A principal, or "default".
    engine: Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9-]*$")] = "default"
    #: The only names that may be called.
    tools: list[str] = []  # noqa: RUF012
    agents: list[str] = []  # noqa: RUF012
    #: A file that holds a Bearer token.
    token_file: AbsolutePath | None = None
    #: A file that holds the key for the `x-api-key` header.
    api_key_file: AbsolutePath | None = None
    #: Seconds between handshakes while the server is up, and for one call.
    interval: Annotated[float, Field(ge=0.05, le=3600)] = 5
    call_timeout: Annotated[float, Field(gt=0, le=86400)] = 300
