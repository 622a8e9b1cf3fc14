"""The libpod driver's parts that need no Podman."""

import copy
import inspect as reflection
import os

import pytest
import trio
from scaffolding import put, script

from realm.kernel.errors import RealmError
from realm.settings.loading import load
from realm.settings.selection import select
from realm_libpod import mount_table, probe
from realm_libpod.client import ROUTES, Client
from realm_libpod.hardening import Bind, Limits, Profile, failed_properties

IMAGE = "example.com/a@sha256:" + "a" * 64
PROFILE = Profile((Bind("/w", "/w", True),), ("/tmp",), (), Limits(9, 99, 999), IMAGE)
SOUND = {
    "EffectiveCaps": None,
    "BoundingCaps": None,
    "ProcessLabel": "",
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
        ("ProcessLabel", "system_u:system_r:container_t:s0:c1,c2", "no SELinux label"),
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


def test_labels_are_switched_off_and_no_mount_is_relabelled():
    request = PROFILE.request()
    assert request["selinux_opts"] == ["disable"]
    assert not {"z", "Z"} & {option for mount in request["mounts"] for option in mount["options"]}


def table(*rows):
    """Each row has the device, root, mount point and type of a line of `mountinfo`."""
    lines = ("1 1 {} {} {} rw shared:1 - {} source rw\n".format(*row.split()) for row in rows)
    return mount_table.parse("".join(lines).encode())


HOST = table("8:1 / / ext4", "8:2 / /my\\040disk/w/data ext4", "0:5 / /run tmpfs")
BINDS = [Bind("/my disk/w", "/w", True)]
ASKED = (
    "0:40 / / overlay",
    "0:41 / /tmp tmpfs",
    "0:42 / /proc proc",
    "0:6 /null /proc/keys devtmpfs",
    "8:1 /my\\040disk/w /w ext4",
    "8:2 / /w/data ext4",
    "0:5 /containers/c1/userdata/hosts /etc/hosts tmpfs",
    "0:40 /usr/share/crypto-policies/back-ends/FIPS /etc/crypto-policies/back-ends overlay",
)


@pytest.mark.parametrize(
    ("row", "removable"),
    [
        ("0:5 /containers/c1/userdata/run/secrets /run/secrets tmpfs", True),
        ("0:5 /containers/c1/userdata/dev/key /dev/key tmpfs", True),
        ("0:5 /containers/c1/userdata/etc/group /etc/group tmpfs", True),
        ("0:5 /containers/c1/userdata/etc /etc tmpfs", False),
        ("8:1 /home /w/home ext4", False),
        ("0:5 / /host-run tmpfs", False),
    ],
)
def test_each_mount_that_was_not_asked_for_is_found(row, removable):
    assert mount_table.unexpected(table(*ASKED), "c1", BINDS, HOST) == []
    found, point = table(*ASKED, row), row.split()[2]
    assert mount_table.unexpected(found, "c1", BINDS, HOST) == [point]
    assert mount_table.removable_copies(found, "c1") == [point] * removable


def test_a_target_is_followed_through_symlinks(tmp_path):
    (tmp_path / "var").mkdir()
    (tmp_path / "var/up").symlink_to("../real")
    (tmp_path / "home").symlink_to(tmp_path / "var/up")
    found = mount_table.as_mounted(Bind("/", f"{tmp_path}/home/me", True), os.getpid())
    assert found.target == f"{tmp_path.resolve()}/real/me"


def test_the_client_has_five_operations_and_no_way_to_run_anything():
    public = [name for name, _ in reflection.getmembers(Client) if not name.startswith("_")]
    assert public == sorted(ROUTES) == ["image", "info", "inspect", "list", "remove", "stop"]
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
