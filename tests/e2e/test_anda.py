"""`realm anda`, through the daemon, against the fake server."""

import pytest
from anda_server import serving
from scaffolding import eventually, put
from user import refused


@pytest.fixture
def server(user):
    with serving() as server:
        server.settings = (
            f'bridge = "anda"\n[drivers.anda]\nurl = "{server.url}"\ninterval = 0.05\n'
            'tools = ["add"]\nagents = ["assistant"]\n'
        )
        user.configure(server.settings)
        yield server


def posts(server):
    return [headers for method, _, headers in server.requests if method == "POST"]


def test_tools_call_and_ask(user, server):
    listed = {one["name"]: one["allowed"] for one in user.json("anda", "tools")["tools"]}
    assert listed == {"add": True, "erase": False}
    assert b"\x1b" not in user.realm("anda", "tools").stdout
    assert user.realm("anda", "call", "add", "[40, 2]").stdout == b"42\n"
    assert user.realm("anda", "ask", "assistant", "é\x1b").stdout.decode() == "you said:\né\\x1b\n"
    failure = user.realm("anda", "ask", "assistant", "fail")
    assert "out of ideas" in refused(failure, "ANDA_CALL_FAILED", status=1)
    assert user.realm("anda", "call", "add", "{oops").returncode == 2


def test_a_name_that_the_settings_do_not_allow_is_never_sent(user, server):
    refused(user.realm("anda", "call", "erase"), "POLICY_DENIED", status=1)
    refused(user.realm("anda", "ask", "add", "hello"), "POLICY_DENIED", status=1)
    assert posts(server) == []


@pytest.mark.own_daemon
def test_the_token_goes_to_calls_and_nowhere_else(user, server):
    token = put(user.home / "token", "\ufeffhunter2\r\n")
    user.configure(f'{server.settings}token_file = "{token}"')
    said = refused(user.realm("anda", "call", "add", '["x"]'), "ANDA_CALL_FAILED", status=1)
    assert [headers["Authorization"] for headers in posts(server)] == ["Bearer hunter2"]
    said += (
        user.out(f"env; cat {token} 2>&1; true") + user.realm("status", "--json").stdout.decode()
    )
    said += "".join(file.read_text("latin-1") for file in user.state.rglob("*") if file.is_file())
    assert "hunter2" not in said


@pytest.mark.parametrize("place", ["code/project", "tools/bin"])
def test_a_token_that_commands_could_read_stops_them(user, server, place):
    user.configure(f'{server.settings}token_file = "{put(user.home / place / "tok", "x")}"')
    env = {"PATH": f"{user.home}/tools/bin:{user.env['PATH']}"}
    refused(user.sh("true", env=env), "CREDENTIAL_PATH_DENIED")


def test_the_session_follows_the_server(user, server):
    def reaches(state, code):
        return eventually(
            lambda: [user.json("status")[k] for k in ("state", "code")] == [state, code]
        )

    user.realm("up")
    server.status = 503
    reaches("degraded", "ANDA_UNREACHABLE")
    refused(user.sh("true"), "REALM_NOT_ACTIVE")
    server.status = 200
    reaches("active", None)
    good, server.information = server.information, {}
    reaches("error", "ANDA_VERSION_MISMATCH")
    assert user.realm("doctor").returncode == 1
    server.information = good
    refused(user.sh("true"), "REALM_NOT_ACTIVE")
    assert user.json("retry")["state"] == "active"


def test_a_server_that_never_answers_ends_the_start_with_the_bridges_code(user, server):
    server.status = 503
    user.configure("startup_timeout = 2\n" + server.settings)
    assert "status 503" in refused(user.sh("true"), "ANDA_UNREACHABLE")


def test_without_the_bridge_the_error_says_how_to_get_it(user):
    assert 'bridge = "anda"' in refused(user.realm("anda", "tools"), "SCHEMA_INVALID", status=1)
