"""One HTTP request to Podman's socket. Private to this package: it can reach any route."""

import os
from typing import Any

import httpx

from realm.ports import Code, RealmError

PODMAN_MACHINE_DOWN = Code("PODMAN_MACHINE_DOWN", retryable=True)
PODMAN_REFUSED = Code("PODMAN_REFUSED", retryable=True)

#: The fix for a failure that Podman alone can explain.
LOOK = "check containers.conf, and Podman's log: journalctl -t podman"

_BASE = "http://podman/v5.0.0/libpod"


def down(socket: str, why: str) -> RealmError:
    start = "sudo systemctl" if os.geteuid() == 0 else "systemctl --user"
    return RealmError(
        PODMAN_MACHINE_DOWN,
        f"Podman's service does not answer at {socket}: {why}",
        f"run `{start} enable --now podman.socket`, or set the socket in the driver's settings",
    )


async def request(socket: str, method: str, path: str, **options: Any) -> httpx.Response:
    """Each request has its own connection, so the caller's deadline closes the socket."""
    try:
        # By descriptor, since a socket's address holds only 107 bytes.
        fd = os.open(socket, os.O_PATH)
    except OSError as error:
        raise down(socket, str(error.strerror)) from error
    transport = httpx.AsyncHTTPTransport(uds=f"/proc/self/fd/{fd}", verify=False, trust_env=False)
    try:
        async with httpx.AsyncClient(transport=transport, timeout=None, trust_env=False) as client:
            return await client.request(method, _BASE + path, **options)
    except httpx.HTTPError as error:
        raise down(socket, str(error) or type(error).__name__) from error
    finally:
        os.close(fd)


def body(response: httpx.Response, doing: str) -> Any:
    """The reply's JSON, or None if it has none. A failure is raised with Podman's own words."""
    try:
        data = response.json() if response.content else None
    except ValueError:
        data = {"message": "the reply is not JSON"}
    else:
        if response.status_code < 400:
            return data
    said = data.get("message") if isinstance(data, dict) else None
    raise RealmError(
        PODMAN_REFUSED,
        f"Podman could not {doing}: {said or f'status {response.status_code}'}",
        LOOK,
    )
