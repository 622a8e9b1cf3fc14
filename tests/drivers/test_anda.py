import socket
from dataclasses import replace

import pytest
import trio
from anda_server import serving
from pydantic import ValidationError

from realm.kernel import backoff
from realm.kernel.errors import RealmError
from realm.kernel.plugins import BRIDGES
from realm.testing import FakeBridge
from realm.testing.conformance import BridgeConformance
from realm_anda import credentials, operations
from realm_anda.bridge import AndaBridge
from realm_anda.settings import ANDA_UNREACHABLE, AndaSettings, keeps_secrets


@pytest.fixture
def server():
    with serving() as server:
        yield server


class TestAnda(BridgeConformance):
    @pytest.fixture
    def settings(self, server):
        return f'bridge = "anda"\ndrivers.anda.url = "{server.url}"'


class TestFakeBridge(BridgeConformance):
    @pytest.fixture
    def settings(self, monkeypatch):
        monkeypatch.setitem(BRIDGES._loaded, "fake", FakeBridge)
        return 'bridge = "fake"'


def bridge_to(url, **more):
    bridge = AndaBridge(AndaSettings(url=url, **more), None)
    bridge.events = []
    bridge.subscribe(lambda event: bridge.events.append((event.kind, event.code)))
    return bridge


async def test_the_handshake_is_one_anonymous_get(server, nursery, tmp_path):
    (tmp_path / "token").write_text("hunter2")
    files = dict.fromkeys(("token_file", "api_key_file"), str(tmp_path / "token"))
    bridge = bridge_to(server.url + "/", **files)
    await bridge.connect(trio.current_time() + 30, nursery)
    ((method, path, headers),) = server.requests
    assert (method, path) == ("GET", "/.well-known/information")
    assert not {"authorization", "cookie", "x-api-key"} & set(map(str.lower, headers))


async def test_a_401_that_is_not_andas_gets_no_key_and_is_not_retried(server, nursery, tmp_path):
    (tmp_path / "key").write_text("hunter2")
    server.status, server.information = 401, b"Log in first"
    bridge = bridge_to(server.url, api_key_file=str(tmp_path / "key"))
    with pytest.raises(RealmError, match=r"Log in first.*ANDA_REFUSED"):
        await bridge.connect(trio.current_time() + 5, nursery)
    assert (len(server.requests), "hunter2" in str(server.requests)) == (1, False)


@pytest.mark.parametrize("key", ["token_file", "api_key_file"])
def test_no_credential_is_read_for_a_url_that_would_show_it(tmp_path, key):
    (tmp_path / "secret").write_text("hunter2")
    settings = AndaSettings(url="http://anda.invalid", **{key: str(tmp_path / "secret")})
    with pytest.raises(RealmError, match=f"{key}.*in the clear"):
        credentials.read(settings)


def test_only_the_listing_is_marked_as_a_read():
    marked = [one.read_only for one in (operations.tools, operations.call, operations.ask)]
    assert marked == [True, False, False]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"engines": []}, "engines"),
        ({"start_time_ms": "hunter2"}, "start_time_ms"),
        ({"caller": ["hunter2"]}, "caller"),
        (b"<html>hunter2", "not JSON"),
        (b"[" * 99999, "not JSON"),
        (bytes(9 << 20), "over 8 MB"),
        (404, "status 404"),
        (302, "status 302"),
    ],
    ids=range(8),
)
async def test_a_wrong_shape_is_a_mismatch_after_one_request(server, nursery, change, named):
    if isinstance(change, int):
        server.status = change
    else:
        server.information = change if isinstance(change, bytes) else server.information | change
    bridge = bridge_to(server.url)
    with pytest.raises(RealmError, match=f"{named}.*ANDA_VERSION_MISMATCH") as error:
        await bridge.connect(trio.current_time() + 30, nursery)
    assert "hunter2" not in str(error.value)
    assert (len(server.requests), bridge.events) == (1, [("mismatch", "ANDA_VERSION_MISMATCH")])


async def test_an_unreachable_server_is_retried_with_backoff_until_the_deadline(
    nursery, autojump_clock, monkeypatch
):
    times = []

    async def refuse():
        times.append(trio.current_time())
        raise RealmError(ANDA_UNREACHABLE, "refused", "")

    bridge = bridge_to("http://127.0.0.1:1")
    monkeypatch.setattr(bridge.server, "information", refuse)
    monkeypatch.setattr(backoff, "BRIDGE", replace(backoff.BRIDGE, random=lambda: 1))
    with pytest.raises(RealmError, match="ANDA_UNREACHABLE"):
        await bridge.connect(100, nursery)
    assert times == [0, 0.5, 1.5, 3.5, 7.5, 15.5, 31.5, 61.5, 91.5]
    assert bridge.events == [("down", "ANDA_UNREACHABLE")]


async def test_a_port_that_refuses_is_unreachable(nursery):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(RealmError, match="ANDA_UNREACHABLE"):
            await bridge_to(f"http://127.0.0.1:{closed.getsockname()[1]}").server.information()


@pytest.mark.parametrize(
    "url",
    [
        "http://me:hunter2@host",
        "http://me@host",
        "ftp://host",
        "host:80",
        "http://h/?k=1",
        "http://h:x",
    ],
)
def test_a_url_with_userinfo_or_of_another_form_is_refused(url):
    with pytest.raises(ValidationError):
        AndaSettings(url=url)


def test_a_token_travels_only_by_tls_or_on_this_machine():
    safe = ["https://example.com", "http://localhost:1", "http://127.0.0.9", "http://[::1]:1"]
    unsafe = ["http://example.com", "http://127.0.0.1.example.com", "http://192.0.2.1"]
    assert [url for url in safe + unsafe if keeps_secrets(url)] == safe
