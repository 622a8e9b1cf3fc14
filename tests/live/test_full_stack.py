"""Drivers together: agentOS in a libpod container, and OpenShell with agentOS and Anda."""

from anda_server import serving
from scaffolding import eventually
from user import refused


def test_agentos_runs_in_libpod(user, libpod_settings, agentos_package):
    user.configure(f'runtime = "agentos"\n{libpod_settings}{agentos_package}')
    assert user.out("ls /opt; touch made") == "agentos"
    user.realm("undo", "--yes")
    assert user.out("ls") == ""


def test_openshell_agentos_and_anda(gateway, user, podman, node_image, agentos_package):
    with serving() as anda:
        user.env |= gateway.env
        user.configure(
            'driver = "openshell"\nruntime = "agentos"\nbridge = "anda"\n'
            f"{gateway.settings(node_image)}{agentos_package}"
            f'[drivers.anda]\nurl = "{anda.url}"\ntools = ["add"]\ninterval = 0.1\n'
        )
        assert user.out("ls /opt; wc -c >count", input=bytes(6_000_000)) == "agentos"
        assert (user.project / "count").read_text() == "6000000\n"
        assert user.json("undo", "--yes")["counts"]["deleted"] == 1
        assert user.json("anda", "call", "add", "[1, 2]") == {"output": 3}
        assert user.realm("doctor").returncode == 0

        anda.status = 503
        eventually(lambda: user.json("status")["state"] == "degraded")
        refused(user.sh("true"), "REALM_NOT_ACTIVE")
        anda.status = 200
        eventually(lambda: user.host('"$@" run -- true').returncode == 0)
        user.realm("down")
    assert (gateway.sandboxes, podman.containers()) == ({}, [])
