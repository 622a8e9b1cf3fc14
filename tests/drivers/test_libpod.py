"""The libpod driver's parts that need no Podman."""

import copy
import inspect as reflection

import pytest
import trio
from scaffolding import put, script

from realm.kernel.errors import RealmError
from realm.settings.loading import load
from realm.settings.selection import select
from realm_libpod import probe
from realm_libpod.client import ROUTES, Client
from realm_libpod.hardening import Bind, Limits, Profile, failed_properties

IMAGE = "example.com/a@sha256:" + "a" * 64
PROFILE = Profile((Bind("/w", "/w", True),), ("/tmp",), (), Limits(9, 99, 999), IMAGE)
SOUND = {
    "EffectiveCaps": None,
    "BoundingCaps": None,
    "ImageDigest": "sha256:" + "a" * 64,
    "ImageName": "example.com/a:1",
    "Mounts": [{"Source": "/w", "Destination": "/w", "RW": True}],
    "HostConfig": {
        "SecurityOpt": ["no-new-privileges"],
        "Privileged": False,
        "ReadonlyRootfs": True,
        "NetworkMode": "none",
        "PidMode": "private",
        "IpcMode": "private",
        "Devices": [],
        "Tmpfs": {"/tmp": "rw,nosuid"},
        "PidsLimit": 9,
        "Memory": 99,
        "MemorySwap": 99,
        "CpuQuota": 999,
    },
}


@pytest.mark.parametrize(
    ("key", "weak", "name"),
    [
        ("EffectiveCaps", ["CAP_CHOWN"], "no capabilities"),
        ("BoundingCaps", ["CAP_CHOWN"], "no capabilities"),
        ("ImageDigest", "sha256:b", "pinned image"),
        ("Mounts", [{"Source": "/", "Destination": "/w", "RW": True}], "expected mounts"),
        ("SecurityOpt", [], "no new privileges"),
        ("Privileged", True, "not privileged"),
        ("ReadonlyRootfs", False, "read-only root"),
        ("NetworkMode", "bridge", "no network"),
        ("PidMode", "host", "private namespaces"),
        ("IpcMode", "host", "private namespaces"),
        ("Devices", [{"PathOnHost": "/dev/kvm"}], "no devices"),
        ("Tmpfs", {}, "tmpfs"),
        ("PidsLimit", 0, "process limit"),
        ("Memory", 0, "memory limit"),
        ("MemorySwap", -1, "memory limit"),
        ("CpuQuota", 0, "CPU limit"),
    ],
)
def test_a_weak_or_missing_field_fails_just_its_property(key, weak, name):
    found = copy.deepcopy(SOUND)
    assert failed_properties(PROFILE, found) == []
    table = found if key in found else found["HostConfig"]
    table[key] = weak
    assert failed_properties(PROFILE, found) == [name]
    del table[key]
    assert failed_properties(PROFILE, found) == [name]


def test_the_client_has_five_operations_and_no_way_to_run_anything():
    public = [name for name, _ in reflection.getmembers(Client) if not name.startswith("_")]
    assert public == sorted(ROUTES) == ["info", "inspect", "list", "remove", "stop"]
    assert not [path for _, path in ROUTES.values() if path.endswith(("exec", "create", "start"))]


@pytest.fixture
async def service(tmp_path, nursery, monkeypatch):
    """A socket that gives each request `service.reply`, or with none waits for the hang-up."""

    class Service:
        reply, lines, hung_up = None, [], trio.Event()

    async def serve(stream):
        Service.lines.append((await stream.receive_some()).split(b"\r\n")[0].decode())
        if Service.reply:
            await stream.send_all(b"HTTP/1.0 " + Service.reply)
        elif not await stream.receive_some():
            Service.hung_up.set()

    monkeypatch.chdir(tmp_path)
    listener = trio.socket.socket(trio.socket.AF_UNIX)
    await listener.bind("s")
    listener.listen()
    await nursery.start(trio.serve_listeners, serve, [trio.SocketListener(listener)])
    Service.client = Client(str(tmp_path / "s"))
    return Service


async def test_a_deadline_closes_the_socket(service):
    with trio.move_on_after(1):
        await service.client.info()
    with trio.fail_after(30):
        await service.hung_up.wait()
    assert service.lines == ["GET /v5.0.0/libpod/info HTTP/1.1"]


async def test_absent_is_success_and_a_name_cannot_choose_the_route(service):
    service.reply = b"404 No\r\n\r\n{}"
    await service.client.remove("..")
    await service.client.stop("a/exec?")
    assert [line.split()[1].partition("?")[0] for line in service.lines] == [
        "/v5.0.0/libpod/containers/%2E%2E",
        "/v5.0.0/libpod/containers/a%2Fexec%3F/stop",
    ]


async def test_a_container_without_the_labels_is_never_listed(service):
    service.reply = (
        b'200 OK\r\n\r\n[{"Labels": {"a": "1"}}, {"Labels": null}, {"Labels": {"a": "2"}}]'
    )
    assert await service.client.list({"a": "1"}) == [{"Labels": {"a": "1"}}]


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (None, "PODMAN_MISSING"),
        ("echo podman version 5.8.2; exit 1", "PODMAN_MISSING"),
        ("exec /bin/sleep 99", "PODMAN_MISSING"),
        ("echo podman version 4.3.1", "PODMAN_UNSUPPORTED_VERSION"),
        ('[ -z "$TOKEN" ] && echo podman version 5.0.0', "PODMAN_MACHINE_DOWN"),
    ],
)
async def test_the_probe_stops_at_the_first_failure(tmp_path, monkeypatch, body, code):
    monkeypatch.setattr(probe, "SECONDS", 1)
    if body:
        script(tmp_path / "podman", body)
    with pytest.raises(RealmError, match=code):
        await probe.probe(Client(str(tmp_path / "absent")), {"PATH": str(tmp_path), "TOKEN": "x"})


@pytest.mark.parametrize("driver", ["libpod", "openshell"])
@pytest.mark.parametrize("image", ["python:3.12", "python@sha256:abc", f"-{IMAGE}"])
def test_an_image_without_a_digest_is_refused_with_the_way_to_pin_it(tmp_path, driver, image):
    file = put(tmp_path / "c.toml", f'driver = "{driver}"\ndrivers.{driver}.image = "{image}"')
    with pytest.raises(RealmError, match="SCHEMA_INVALID") as error:
        select(load({file: file.read_bytes()}))
    assert "podman image inspect" in error.value.fix
