"""Asks Podman which image a pin names. It is one read, which the libpod client has no route for."""

import os
from urllib.parse import quote

import httpx


async def id_of(socket: str, pin: str) -> str | None:
    """None if Podman does not say."""
    url = f"http://podman/v5.0.0/libpod/images/{quote(pin, safe='')}/json"
    try:
        # By descriptor, since a socket's address holds only 107 bytes.
        fd = os.open(socket, os.O_PATH)
    except OSError:
        return None
    transport = httpx.AsyncHTTPTransport(uds=f"/proc/self/fd/{fd}", verify=False, trust_env=False)
    try:
        async with httpx.AsyncClient(transport=transport, timeout=None, trust_env=False) as client:
            return str((await client.get(url)).raise_for_status().json()["Id"])
    except httpx.HTTPError, ValueError, KeyError:
        return None
    finally:
        os.close(fd)
