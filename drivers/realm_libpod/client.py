"""A closed client for Podman's libpod API: it can look and remove, and never run anything.

An exec through the API cannot be killed and would go around whatever confines a workload, so there
is no such route. Other drivers may use this module.
"""

import json
import os
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any
from urllib.parse import quote

from realm_libpod import transport

ROUTES = MappingProxyType(
    {
        "info": ("GET", "/info"),
        "list": ("GET", "/containers/json"),
        "inspect": ("GET", "/containers/{name}/json"),
        "image": ("GET", "/images/{name}/json"),
        "stop": ("POST", "/containers/{name}/stop"),
        "remove": ("DELETE", "/containers/{name}"),
    }
)
#: The caller's variables that `default_socket` reads.
VARIABLES = ("CONTAINER_HOST", "XDG_RUNTIME_DIR")


def default_socket(env: Mapping[str, str]) -> str:
    if env.get("CONTAINER_HOST", "").startswith("unix:///"):
        return env["CONTAINER_HOST"].removeprefix("unix://")
    if os.geteuid() == 0:
        return "/run/podman/podman.sock"
    return f"{env.get('XDG_RUNTIME_DIR') or f'/run/user/{os.geteuid()}'}/podman/podman.sock"


class Client:
    def __init__(self, socket: str) -> None:
        self.socket = socket

    async def _call(self, operation: str, name: str = "", **params: str) -> Any:
        method, path = ROUTES[operation]
        # Dots too: a name such as ".." must not lead to another route.
        path = path.format(name=quote(name, safe="").replace(".", "%2E"))
        response = await transport.request(self.socket, method, path, params=params)
        if name and response.status_code == 404:
            return None
        return transport.body(response, f"{operation} {name}".strip())

    async def info(self) -> dict[str, Any]:
        return dict(await self._call("info"))

    async def list(self, labels: Mapping[str, str]) -> list[dict[str, Any]]:
        """Every container, running or not, that has all of these labels."""
        filters = json.dumps({"label": [f"{key}={value}" for key, value in labels.items()]})
        found = await self._call("list", all="true", filters=filters)
        # Checked again, because what is listed may be removed, and Podman ignores what it misreads.
        return [one for one in found if labels.items() <= (one.get("Labels") or {}).items()]

    async def inspect(self, name: str) -> dict[str, Any] | None:
        found: dict[str, Any] | None = await self._call("inspect", name)
        return found

    async def image(self, name: str) -> dict[str, Any] | None:
        found: dict[str, Any] | None = await self._call("image", name)
        return found

    async def stop(self, name: str, seconds: int = 0) -> None:
        await self._call("stop", name, timeout=str(seconds))

    async def remove(self, name: str) -> None:
        """Remove by force. One that is absent is a success."""
        await self._call("remove", name, force="true", timeout="0", volumes="true")
