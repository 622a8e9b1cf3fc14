"""Real clients in real bubblewrap. `[network.hosts]` stands in for the resolver."""

import os
import resource
import shutil
import socket
import sys
import threading
import urllib.request
import zipfile
from contextlib import ExitStack

import pytest
import servers
import trustme
from scaffolding import eventually, put
from user import memory_mb, refused

from realm.network.listeners import MAX_CONNECTIONS

NAMES = ("files.test", "a.wild.test", "other.test")


@pytest.fixture
def serve(user):
    """Starts a server, and allows the name files.test for it."""
    user.configure("[network.hosts]\n" + "".join(f'"{name}" = "127.0.0.1"\n' for name in NAMES))
    with ExitStack() as stack:

        def serve(server):
            port = stack.enter_context(server)
            user.realm("allow", f"files.test:{port}", f"localhost:{port}")
            return port

        yield serve


@pytest.fixture
def site(user, serve):
    """The URL of a folder that is served over HTTPS, and that folder."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(user.project / "ca.pem")
    folder = put(user.home / "site/hello", "hello").parent
    return (
        f"https://files.test:{serve(servers.files(folder, authority.issue_cert(*NAMES)))}",
        folder,
    )


def python(user, code, **options):
    return user.realm("run", "--", "python3", "-c", f"import socket\n{code}", **options)


def dial(port, host="files.test"):
    return f"s = socket.create_connection(('{host}', {port}), 20)\n"


def echo(sock):
    servers.copy(sock, sock)


def test_pip_installs_from_an_allowed_index(user, site):
    url, folder = site
    (folder / "simple/demo").mkdir(parents=True)
    with zipfile.ZipFile(folder / "simple/demo/demo-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("demo.py", "print('installed')")
        wheel.writestr("demo-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1")
        wheel.writestr("demo-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("demo-1.dist-info/RECORD", "")
    pip = f"{sys.executable} -m pip install -q --disable-pip-version-check --cert ca.pem -t lib"
    path = {"PATH": f"{os.path.dirname(sys.executable)}:{user.env['PATH']}"}
    assert user.out(f"{pip} -i {url}/simple demo && python3 lib/demo.py", env=path) == "installed"


def test_git_clones_over_https(user, repo, site):
    url, folder = site
    user.outside(f"git clone -q --bare . {folder}/r.git; git -C {folder}/r.git update-server-info")
    assert user.out(f"GIT_SSL_CAINFO=$PWD/ca.pem git clone -q {url}/r.git c; cat c/README") == "one"


@pytest.mark.skipif(not shutil.which("node", path="/usr/local/bin:/usr/bin"), reason="no Node")
def test_nodes_fetch_needs_no_proxy(user, site):
    code = f"fetch('{site[0]}/hello').then(r => r.text()).then(console.log)"
    assert user.out(f'NODE_EXTRA_CA_CERTS=ca.pem node -e "{code}"') == "hello"


@pytest.mark.parametrize(
    ("host", "port", "line"),
    [
        ("other.test", 443, "other.test"),
        ("files.test", 22, "files.test:22"),
        ("192.0.2.1", 5432, "192.0.2.1:5432"),
        ("pypi.org", 443, "pypi.org (or its preset: realm allow pypi)"),
    ],
)
def test_a_denial_is_immediate_and_explains_itself_everywhere(user, box, host, port, line):
    box.allow("files.test")
    said = (
        f"{host}:{port} is not on the allow-list (EGRESS_DENIED); to allow it: realm allow {line}"
    )
    stderr = user.sh(f"bash -c ': </dev/tcp/{host}/{port}'").stderr.decode()
    assert ("Connection refused" in stderr, stderr.endswith(f"realm: {said}\n")) == (True, True)
    assert box.run(f": </dev/tcp/{host}/{port}").notices == (said,)
    assert [(one["code"], one["count"]) for one in box.why()] == [("EGRESS_DENIED", 2)]
    assert box.run(["true"]).notices == ()


def test_a_lookup_alone_is_a_denial_too(box):
    (notice,) = box.run(["getent", "ahosts", "data.other.test"]).notices
    assert notice.startswith("data.other.test is not on the allow-list")


@pytest.mark.own_daemon
def test_allowing_counts_at_once_lasts_and_removing_cuts_open_connections(user, serve):
    port = serve(servers.raw(echo))
    talk = "s.sendall(b'hi'); print(s.recv(2), flush=True)\n"
    assert python(user, dial(port, "a.wild.test") + talk).returncode == 1
    user.realm("allow", f"HTTPS://*.Wild.test.:{port}/x")
    assert python(user, dial(port, "a.wild.test") + talk).stdout == b"b'hi'\n"
    user.realm("down", "--all")
    code = (
        f"import socket\n{dial(port, 'a.wild.test')}{talk}try: s.recv(1)\nexcept OSError: exit(7)"
    )
    job = user.start("run", "--", "python3", "-c", code)
    assert job.stdout.readline() == b"b'hi'\n"
    user.realm("allow", "--remove", f"*.wild.test:{port}")
    assert job.wait(20) == 7
    refused(user.realm("allow", "--remove", "never.test"), "SCHEMA_INVALID", 1)


def test_a_name_that_leads_to_the_hosts_loopback_is_refused_unless_that_is_allowed(user, serve):
    seen = []
    port = serve(servers.raw(seen.append))
    user.realm("allow", "--remove", f"localhost:{port}")
    done = python(user, dial(port) + "s.recv(1)")
    assert (f"realm allow localhost:{port}".encode() in done.stderr, seen) == (True, [])


def test_another_tls_server_name_and_a_malformed_hello_never_reach_the_server(user, serve):
    seen = []
    port = serve(servers.raw(lambda sock: seen.append(sock.recv(99))))
    wrap = "import ssl; ssl.create_default_context().wrap_socket(s, server_hostname='other.test')"
    assert b"asked for other.test" in python(user, dial(port) + wrap).stderr
    assert (
        b"malformed"
        in python(user, dial(port) + r"s.send(b'\26\3\1\0\4\1\0\0\0'); s.recv(1)").stderr
    )
    assert not any(seen)


def test_malformed_queries_harm_nothing(user, serve):
    port = serve(servers.raw(lambda sock: sock.sendall(b"I speak first")))
    noise = (
        "import os\nu = socket.socket(2, 2)\n"
        "for n in range(200): u.sendto(os.urandom(n), ('127.0.0.1', 53))\n"
    )
    assert python(user, noise + dial(port) + "print(s.recv(99))").stdout == b"b'I speak first'\n"


def test_a_half_close_gets_through(user, serve):
    port = serve(servers.raw(lambda sock: sock.sendall(sock.makefile("rb").read().upper())))
    code = (
        "s.sendall(b'x' * 3000000); s.shutdown(1); print(s.makefile('rb').read() == b'X' * 3000000)"
    )
    assert python(user, dial(port) + code).stdout == b"True\n"


@pytest.mark.own_daemon
def test_a_slow_reader_holds_the_server_back(user, serve):
    port = serve(servers.raw(lambda sock: sock.sendall(bytes(300 << 20))))
    daemon = user.json("up")["daemon_pid"]
    before = memory_mb(daemon)
    code = (
        "import time; time.sleep(1); print(sum(map(len, iter(lambda: s.recv(1 << 20), b''))) >> 20)"
    )
    assert python(user, dial(port) + code).stdout == b"300\n"
    assert memory_mb(daemon) - before < 20


def test_hundreds_of_connections_work_and_those_past_the_cap_are_refused(user, serve):
    held = []
    with socket.create_server(("127.0.0.1", 0), backlog=2048) as server:
        port = server.getsockname()[1]
        user.realm("allow", f"localhost:{port}")

        resource.setrlimit(
            resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1])
        )

        def greet_all():
            while len(held) < MAX_CONNECTIONS:
                held.append(server.accept()[0])
                held[-1].send(b"x")

        threading.Thread(target=greet_all, daemon=True).start()
        code = f"""
all = [socket.create_connection(("127.0.0.1", {port}), 20) for _ in range({MAX_CONNECTIONS})]
print(sum(s.recv(1) == b"x" for s in all))
socket.create_connection(("127.0.0.1", {port}), 20).recv(1)"""
        done = python(user, code)
    for sock in held:
        sock.close()
    assert int(done.stdout) == MAX_CONNECTIONS
    assert b"ConnectionResetError" in done.stderr and b"(LIMIT_EXCEEDED)" in done.stderr


def test_the_users_proxy_is_used_and_stays_outside(user):
    asked = []

    def proxy(sock):
        asked.append(sock.recv(999))
        sock.sendall(b"HTTP/1.1 200 OK\r\n\r\nfrom beyond")

    user.realm("allow", "far.test")
    with servers.raw(proxy) as port:
        env = {"HTTPS_PROXY": f"http://me:p%40ss@127.0.0.1:{port}"}
        code = "import os; print(s.recv(99), os.getenv('HTTPS_PROXY'))"
        assert (
            python(user, dial(443, "far.test") + code, env=env).stdout == b"b'from beyond' None\n"
        )
        assert python(user, dial(443, "far.test") + code).stdout == b"b'from beyond' None\n"
    assert asked[0].startswith(b"CONNECT far.test:443 HTTP/1.1\r\n")
    assert b"Basic bWU6cEBzcw==" in asked[0]


def test_only_the_allowed_service_appears_on_localhost(user, serve):
    with servers.raw(echo) as other:
        port = serve(servers.raw(echo))
        code = "s.sendall(b'hi'); print(s.recv(2))"
        assert python(user, dial(port, "localhost") + code).stdout == b"b'hi'\n"
        assert python(user, dial(other, "localhost")).returncode == 1


def test_a_forward_is_removed_by_either_port(box):
    host_port = box.forward(3000, 0)["host_port"]
    assert box.forward(3000, remove=True) == {"host_port": host_port, "port": 3000, "forwards": []}
    assert box.forward(box.forward(3000, 0)["host_port"], remove=True)["forwards"] == []


@pytest.mark.parametrize("address", ["127.0.0.1", "0.0.0.0", "::1"])
def test_a_forwarded_port_reaches_a_dev_server_whenever_the_sandbox_is_up(user, box, address):
    put(user.project / "page", "served")
    box.detach(["python3", "-m", "http.server", "-b", address, "3000"])
    eventually(lambda: box.run(": </dev/tcp/127.0.0.1/3000 || : </dev/tcp/::1/3000").exit_code == 0)
    port = user.json("forward", "0:3000")["host_port"]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert {opener.open(f"http://127.0.0.1:{port}/page").read() for _ in range(20)} == {b"served"}
    assert f"localhost:{port} to port 3000" in user.realm("status").stdout.decode()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.2", port))
    refused(user.realm("forward", f"{port}:4000"), "PORT_IN_USE", 1)
    box.down()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))
    box.run(["true"])
    socket.create_connection(("127.0.0.1", port)).close()


def test_a_forward_whose_port_was_taken_meanwhile_is_named(box):
    port = box.forward(3000, 0)["host_port"]
    box.down()
    with socket.create_server(("127.0.0.1", port)):
        assert "PORT_IN_USE" in box.run(["true"]).notices[0]


def test_a_port_that_is_in_use_inside_is_an_error_and_is_not_saved(user, box):
    box.detach(["python3", "-m", "http.server", "3000"])
    eventually(lambda: box.run(": </dev/tcp/127.0.0.1/3000").exit_code == 0)
    refused(user.realm("allow", "localhost:3000"), "PORT_IN_USE", 1)
    assert (box.status()["allowed"], box.run(["true"]).exit_code) == ([], 0)


def test_a_clash_with_an_allowed_names_port_stops_nothing_else(user, box):
    box.allow("db.test:3000")
    box.detach(["python3", "-m", "http.server", "3000"])
    eventually(lambda: box.run(": </dev/tcp/127.0.0.1/3000").exit_code == 0)
    assert "PORT_IN_USE" in box.run(["getent", "hosts", "db.test"]).notices[0]
    box.allow("pypi")
    assert box.run(["true"]).exit_code == 0


def test_taking_back_an_address_cuts_the_connections_of_names_that_lead_there(user, serve):
    port = serve(servers.raw(echo))
    talk = "s.send(b'x'); print(s.recv(1), flush=True)\ntry: s.recv(1)\nexcept OSError: exit(7)"
    job = user.start("run", "--", "python3", "-c", f"import socket\n{dial(port)}{talk}")
    job.stdout.readline()
    user.realm("allow", "--remove", f"localhost:{port}")
    assert job.wait(20) == 7


def test_a_command_that_keeps_trying_need_not_end_to_be_explained(user):
    job = user.start("run", "--", "bash", "-c", "(: </dev/tcp/a.test/443) 2>&-; sleep 60")
    assert b"realm allow a.test" in job.stderr.readline()
    assert job.poll() is None
