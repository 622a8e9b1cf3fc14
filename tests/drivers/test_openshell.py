"""The openshell driver's parts that need no gateway, and what only version 0.1 does."""

import os

import pytest
import trio
from scaffolding import script

from realm.kernel.errors import RealmError
from realm.ports import Mount
from realm_openshell import argv, policy, verify
from realm_openshell.cli import Cli

MOUNT = Mount("write", "/w", "/w")
REQUEST = argv.Request("realm-a", "i@sha256:1", {"k": "v"}, "/policy", [MOUNT], 1.5, 512)


def test_a_workload_that_looks_like_options_comes_after_the_dashes():
    workload = ["--env", "A=1", "--provider", "x"]
    for version, flag in [((0, 0, 111), False), ((0, 1, 5), True)]:
        words = argv.execute(version, "realm-a", "/", workload)
        assert words[words.index("--") + 1 :] == workload
        assert ("--no-login-shell" in words) == flag
    assert not {"--env", "--provider"} & set(argv.create(REQUEST))


def test_the_policy_never_names_root():
    with pytest.raises(ValueError, match="root"):
        policy.document([MOUNT], 0, 0, [])


def test_an_empty_inspect_proves_nothing():
    assert len(verify.failed_properties(REQUEST, {})) == 9


def cli(tmp_path, body):
    return Cli(str(script(tmp_path / "openshell", body)), {"PATH": "/usr/bin:/bin"})


async def test_a_paged_list_is_followed_to_its_end(tmp_path):
    body = """case "$*" in
        *--page-token=two) echo '{"sandboxes": [{"name": "b"}], "next_page_token": ""}';;
        *) echo '{"sandboxes": [{"name": "a"}], "next_page_token": "two"}';;
    esac"""
    assert await cli(tmp_path, body).names("k=v") == ["a", "b"]


@pytest.mark.parametrize("own_deadline", [True, False])
async def test_a_deadline_ends_the_child(tmp_path, own_deadline):
    slow = cli(tmp_path, f"echo $$ >{tmp_path}/pid; exec sleep 99")
    if own_deadline:
        with pytest.raises(RealmError, match="OPENSHELL_UNREACHABLE"):
            await slow.run(["sandbox", "list"], seconds=1)
    else:
        with trio.move_on_after(1):
            await slow.run(["sandbox", "list"])
    assert not os.path.exists(f"/proc/{int((tmp_path / 'pid').read_text())}")


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ("echo openshell 0.0.99", "OPENSHELL_UNSUPPORTED_VERSION"),
        ("echo openshell 0.2.0", "OPENSHELL_UNSUPPORTED_VERSION"),
        ("exit 1", "OPENSHELL_MISSING"),
    ],
)
async def test_another_version_is_refused(tmp_path, body, code):
    with pytest.raises(RealmError, match=code):
        await cli(tmp_path, body).version()
