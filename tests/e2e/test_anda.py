"""`realm anda`, through the daemon, against the fake server."""

import json

import pytest
from anda_server import MANAGER, serving
from scaffolding import eventually, put
from user import refused

pytestmark = pytest.mark.slow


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


def give(user, server, **credentials):
    files = {key: put(user.home / key, text) for key, text in credentials.items()}
    user.configure(server.settings + "".join(f'{key} = "{file}"\n' for key, file in files.items()))


def doctor(user):
    checks = json.loads(user.realm("doctor", "--json").stdout)["checks"]
    (found,) = (one for one in checks if one["id"] == "anda-bridge")
    return found["status"], f"{found['detail']}; {found['fix']}"


@pytest.mark.parametrize("exempt", [(), ("/.well-known/",)], ids=["all routes", "only calls"])
def test_a_server_with_an_api_key(user, server, exempt):
    server.api_key, server.exempt = "sesame", exempt
    code = "ANDA_CALL_FAILED" if exempt else "ANDA_REFUSED"
    assert "api_key_file" in refused(user.realm("anda", "call", "add", "[1]"), code, status=1)
    give(user, server, api_key_file="wrong")
    status, said = doctor(user)
    assert (status, "invalid x-api-key" in said, "api_key_file" in said) == ("fail", True, True)
    give(user, server, api_key_file="sesame\n")
    user.realm("down" if exempt else "retry")
    assert user.realm("anda", "call", "add", "[40, 2]").stdout == b"42\n"
    assert (len(user.json("anda", "tools")["tools"]), doctor(user)[0]) == (2, "pass")


def test_each_way_that_a_token_fails_is_explained(user, server):
    def failure():
        return refused(user.realm("anda", "call", "add", "[1]"), "ANDA_CALL_FAILED", status=1)

    server.public = False
    give(user, server, token_file="hunter2")
    assert "ed25519_pubkeys" in failure()
    status, said = doctor(user)
    assert (status, "ed25519_pubkeys" in said) == ("warn", True)
    server.tokens = {}
    assert "invalid or expired bearer token" in failure()
    assert doctor(user)[0] == "fail"
    server.tokens = {"hunter2": "ryjl3-tyaaa-aaaaa-aaaba-cai"}
    assert "manager" in failure()
    server.tokens = {"hunter2": MANAGER}
    assert (user.json("anda", "call", "add", "[1]"), doctor(user)[0]) == ({"output": 1}, "pass")


@pytest.mark.parametrize(
    ("engine", "why"), [("assistant", "invalid engine id"), (MANAGER, "not found")]
)
def test_a_wrong_engine_is_named_with_the_servers_reason(user, server, engine, why):
    user.configure(f'{server.settings}engine = "{engine}"')
    status, diagnosis = doctor(user)
    assert status == "fail"
    for said in (
        diagnosis,
        refused(user.realm("anda", "tools"), "ANDA_REFUSED", status=1),
        refused(user.realm("anda", "call", "add", "[1]"), "ANDA_CALL_FAILED", status=1),
    ):
        assert (why in said, "engine under [drivers.anda]" in said) == (True, True)


@pytest.mark.own_daemon
def test_the_credentials_go_to_the_server_and_nowhere_else(user, server):
    server.tokens, server.api_key = {"hunter2": MANAGER}, "sesame"
    give(user, server, token_file="\ufeffhunter2\r\n", api_key_file="sesame")
    token = f"{user.home}/token_file {user.home}/api_key_file"
    said = refused(user.realm("anda", "call", "add", '["x"]'), "ANDA_CALL_FAILED", status=1)
    assert [headers["Authorization"] for headers in posts(server)] == ["Bearer hunter2"]
    said += (
        user.out(f"env; cat {token} 2>&1; true") + user.realm("status", "--json").stdout.decode()
    )
    said += "".join(file.read_text("latin-1") for file in user.state.rglob("*") if file.is_file())
    assert ("hunter2" in said, "sesame" in said) == (False, False)


@pytest.mark.parametrize(
    ("key", "place"),
    [("token_file", "code/project"), ("token_file", "tools/bin"), ("api_key_file", "code/project")],
)
def test_a_credential_that_commands_could_read_stops_them(user, server, key, place):
    user.configure(f'{server.settings}{key} = "{put(user.home / place / "tok", "x")}"')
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
