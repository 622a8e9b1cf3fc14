"""The allow-list and the parsers, as pure functions. Nothing here connects."""

import ssl
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from realm.kernel.errors import RealmError
from realm.network import dns, tls
from realm.network.proxies import Proxy, proxies_in
from realm.network.upstream import Upstream
from realm.policy import hosts
from realm.policy.hosts import AllowList, Endpoint, endpoints


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (" API.Example.COM. ", "api.example.com"),
        ("https://me:pw@Example.com/a?b#c", "example.com"),
        ("http://example.com:8080/", "example.com:8080"),
        ("example.com/path", "example.com"),
        ("git@example.com:a/b.git", "example.com:22"),
        ("postgres://me@db.example.com/x", "db.example.com:5432"),
        ("*.Example.com:22", "*.example.com:22"),
        (".example.com", "*.example.com"),
        ("bücher.example", "xn--bcher-kva.example"),
        ("[::1]:5432", "localhost:5432"),
        ("http://127.0.0.1:3000", "localhost:3000"),
        ("10.0.0.5:22", "10.0.0.5:22"),
        ("db:5432", "db:5432"),
        ("PyPI", "pypi"),
    ],
)
def test_an_entry_means_what_the_user_meant(typed, meant):
    assert (hosts.normalize(typed), hosts.normalize(meant)) == (meant, meant)


@pytest.mark.parametrize(
    "typed",
    [
        *("", "*", "*.com", "a.*.com", "a b.com", "a.com:0", "a.com:70000", "a.com:x", "localhost"),
        *("pypy", "10.0.0.0/8", "0x7f.1", "2130706433:80", "x://a.com", "-a.com", "[2001:db8::1]"),
    ],
)
def test_what_is_no_host_is_refused(typed):
    with pytest.raises(ValueError, match=r"\w"):
        hosts.normalize(typed)


def test_a_wildcard_is_any_name_beneath_and_nothing_else():
    rules = AllowList(endpoints(["*.example.com"]))
    names = ["a.example.com", "a.b.example.com", "example.com", "aexample.com", "a.example.com.x"]
    assert [rules.ports(name) for name in names] == [{80, 443}] * 2 + [set()] * 3


@pytest.mark.parametrize(
    ("kind", "addresses"),
    {
        "public": "93.184.216.34 2606:2800:220:1::1 64:ff9b::5db8:d822",
        "loopback": "127.0.0.1 127.9.9.9 0.0.0.0 0.1.2.3 ::1 :: ::ffff:127.0.0.1 2002:7f00:1::",
        "private": "10.1.1.1 172.16.0.1 192.168.0.1 100.64.0.1 fc00::1 224.0.0.1 64:ff9b::a00:1",
        "link-local": "169.254.1.1 fe80::1%eth0 ::ffff:169.254.1.1 fd00:ec2::254",
    }.items(),
)
def test_addresses_are_told_apart(kind, addresses):
    assert {hosts.kind_of(address) for address in addresses.split()} == {kind}


@pytest.mark.parametrize(
    ("address", "needs"),
    [
        ("10.0.0.1", "--private a.test"),
        ("::1", "localhost:443"),
        ("169.254.1.1", "169.254.1.1:443"),
    ],
)
async def test_a_name_leads_to_a_local_address_only_if_that_was_allowed_on_purpose(address, needs):
    async def resolver(name):
        return [address]

    target, plain = Endpoint("a.test", 443), endpoints(["a.test"])
    with pytest.raises(RealmError, match="EGRESS_DENIED") as refusal:
        await Upstream(resolver).connect(target, AllowList(plain))
    assert refusal.value.fix.endswith(f"realm allow {needs}")
    added = endpoints([needs.removeprefix("--private ")])
    assert AllowList(plain | added, added).lacks(target, address) is None
    assert (AllowList(plain, plain).lacks(target, address) is None) == needs.startswith("--")


def test_no_proxy_and_localhost_go_direct():
    proxies = proxies_in({"HTTPS_PROXY": "p:1", "no_proxy": "*.corp.test, b.test:22, 10.0.0.0/8"})
    targets = [("a.test", 443), ("x.corp.test", 443), ("b.test", 22), ("localhost", 1)]
    targets += [("10.1.1.1", 443), ("a.test", 80)]
    assert [proxies.route(Endpoint(*one)) for one in targets] == [
        Proxy("http", "p", 1, None),
        *[None] * 5,
    ]


def hello(name):
    sent = ssl.MemoryBIO()
    client = ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), sent, server_hostname=name)
    with suppress(ssl.SSLWantReadError):
        client.do_handshake()
    return sent.read()


HELLO = hello("A.example")


def test_the_server_name_is_found_however_the_hello_is_cut_up():
    records = b"".join(b"\x16\3\1\0\1" + bytes([byte]) for byte in HELLO[5:])
    assert tls.server_names(HELLO) == tls.server_names(records) == ["a.example"]
    for size in range(1, len(HELLO)):
        with pytest.raises(tls.Incomplete):
            tls.server_names(HELLO[:size])
    with pytest.raises(tls.Malformed):
        tls.server_names(b"\x15\3\3\0\2\1\0" + HELLO)
    assert tls.server_names(b"SSH-2.0-x\r\n") == []


@given(st.lists(st.tuples(st.integers(0, len(HELLO) - 1), st.integers(0, 255)), max_size=6))
def test_a_damaged_hello_gives_names_or_a_verdict(damage):
    data = bytearray(HELLO)
    for at, byte in damage:
        data[at] = byte
    with suppress(tls.Incomplete, tls.Malformed):
        assert all(name.encode("latin-1") in data.lower() for name in tls.server_names(bytes(data)))


@given(st.binary(max_size=60))
def test_any_query_gets_an_answer_that_echoes_it_or_none(question):
    packet = b"ab\1\0\0\1" + bytes(6) + question
    if query := dns.parse(packet):
        assert query.name is None or query.name.isprintable()
        assert packet[12:].startswith(dns.reply(query)[12:])
