"""Everyday jobs with real tools give the same result in the sandbox as outside."""

import os
import shutil
import tomllib
from pathlib import Path

import pytest
import servers
import trustme
from live import registries
from live.tools import TOOLS, require
from user import GIT_CONFIG, SYSTEM_PATH, User

JOBS = tomllib.loads(Path(__file__).with_name("everyday_jobs.toml").read_text())
FAKE_NODE = r"""fake_node() {
    mkdir -p $1/bin $1/lib; printf '#!/bin/sh\necho %s' ${1##*/} >$1/bin/node; chmod +x $1/bin/node
}"""
QUIET = {"DO_NOT_TRACK": "1", "DENO_NO_UPDATE_CHECK": "1", "GOTELEMETRY": "off"}


@pytest.fixture(scope="module")
def places(tmp_path_factory):
    """What the capital words in a job stand for."""
    folder, authority = tmp_path_factory.mktemp("site"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "authority.pem")
    with (
        servers.files(folder) as plain,
        servers.files(folder, authority.issue_cert("localhost")) as secure,
    ):
        registries.fill(folder, f"http://localhost:{plain}")
        yield {
            "MIRROR": f"http://localhost:{plain}",
            "SECURE": f"https://localhost:{secure}",
            "AUTHORITY": str(folder / "authority.pem"),
            "TOOLS": str(TOOLS),
        }


def prepared(folder, job, filled):
    user = User(folder)
    path = [require(TOOLS / one, "TOOLS_MISSING") for one in ("everyday/bin", "npm/node_modules")]
    path[1] /= ".bin"
    path += [os.path.dirname(require(shutil.which("cargo"), "TOOLS_MISSING")), SYSTEM_PATH]
    own = [user.home / job["path"]] if "path" in job else []
    user.env |= QUIET | {
        name: filled(value).replace("~", str(user.home))
        for name, value in job.get("env", {}).items()
    }
    user.env["PATH"] = ":".join(map(str, [*own, *path]))
    user.env["RUSTUP_HOME"] = os.environ.get("RUSTUP_HOME", os.path.expanduser("~/.rustup"))
    (user.home / ".gitconfig").write_text(GIT_CONFIG)
    user.outside("git init -q; echo one >README; git add -A; git commit -qm first")
    user.outside(f"{FAKE_NODE}\n{filled(job.get('setup', ''))}")
    return user


@pytest.fixture
def filled(places):
    def filled(text):
        for word, value in places.items():
            text = text.replace(word, value)
        return text

    return filled


@pytest.mark.parametrize("name", JOBS)
def test_the_result_is_the_same_inside(name, places, filled, tmp_path):
    def result(user, do):
        printed = do(f"set -e; {filled(job['job'])}"), user.outside(job.get("then", ":"))
        return "\n".join(printed).replace(str(user.home), "~")

    job = JOBS[name]
    plain = prepared(tmp_path / "outside", job, filled)
    assert job["shows"].strip() in (expected := result(plain, plain.outside))

    user = prepared(tmp_path / "inside", job, filled)
    hosts = [places[one].partition("//")[2] for one in ("MIRROR", "SECURE")]
    user.configure(f"pass_env = {list(QUIET)}\n[network]\nallow = {hosts}\n")
    try:
        if "allow" in job:
            user.realm("allow", *job["allow"].split()).check_returncode()
        assert result(user, user.out) == expected
    finally:
        assert "Traceback" not in user.leave()


TARBALL = "'MIRROR/npm/tarballs/pad-1.0.0.tgz?token=hunter2'"
WHEEL = "'MIRROR/pypi/pad/pad-1.0-py3-none-any.whl?token=hunter2'"


@pytest.mark.parametrize(
    "install",
    [
        f"npm install {TARBALL}",
        f"pnpm add {TARBALL}",
        f"bun add {TARBALL}",
        f"python3 -m pip install --target lib {WHEEL}",
        f"uv pip install --target lib {WHEEL}",
        f"poetry init -n --name a; poetry add {WHEEL}",
    ],
)
def test_a_token_that_another_project_fetched_with_is_in_no_cache(install, filled, tmp_path):
    setup = f"mkdir ../other; cd ../other; echo {{}} >package.json; {install}"
    user = prepared(tmp_path, {"setup": setup}, filled)
    try:
        assert (
            user.out(f"grep -rla hunter2 ~ {user.home}; find ~ {user.home} | grep hunter2; :") == ""
        )
    finally:
        user.leave()
