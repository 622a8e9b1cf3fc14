"""The user's settings for their tools cross, without credentials, and so do their caches."""

import json
import os
import socket
import ssl
from pathlib import Path

import pytest
import trustme
from scaffolding import install_plugin, layered_python, put, script
from user import GIT_CONFIG, launcher, refused

from realm.sandbox.tool_table import TOOLS

SECRET = "hunter2hunter2"
TOKEN = f"ghp_{SECRET}{'a1' * 11}"
URL = f"https://me:{SECRET}@mirror.example/simple"
BARE = "https://mirror.example/simple"
#: Each file's place on the host, and its text. Every one has a mirror or a pin, and a credential.
FILES = {
    ".npmrc": f"@corp:registry={URL}\n//mirror.example/:_authToken={SECRET}\n_auth={SECRET}\n",
    ".yarnrc": f'registry "{URL}"\n"//mirror.example/:_authToken" {SECRET}\n',
    ".yarnrc.yml": f"npmAuthToken: {SECRET}\nnpmScopes:\n  corp:\n"
    f"    npmRegistryServer: {URL}\n    npmAuthToken: {SECRET}\n",
    ".config/pip/pip.conf": f"[global]\nindex-url = {URL}\nproxy = http://me:{SECRET}@proxy\n"
    f"extra-index-url =\n  https://a.example/?key={SECRET}\n  https://b.example/{TOKEN}/simple\n",
    ".config/uv/uv.toml": f'publish-token = "{SECRET}"\n[[index]]\nurl = "{URL}"\n'
    f'password = "{SECRET}"\n',
    ".condarc": f"channels:\n  - {URL}\nproxy_servers:\n  http: http://me:{SECRET}@proxy\n",
    ".cargo/config.toml": f'[registries.corp]\nindex = "sparse+{URL}"\ntoken = "{SECRET}"\n'
    f'[env]\nKEY = "{SECRET}"\n[alias]\nship = "publish --token {SECRET}"\n',
    ".config/go/env": f"GOPROXY={URL},direct\nGOAUTH=echo {SECRET}\n",
    ".m2/settings.xml": f"<settings><servers><server><password>{SECRET}</password></server>"
    f"</servers><mirrors><mirror><id>corp</id><url>{URL}</url></mirror></mirrors></settings>",
    ".config/mise/config.toml": f'[env]\nKEY = "{SECRET}"\n[tools."http:x"]\nurl = "{URL}"\n'
    f'version = "1"\ninstall_env = {{ KEY = "{SECRET}" }}\n',
    ".config/pnpm/rc": f"registry={URL}\n_authToken={SECRET}\n",
    ".config/pnpm/auth.ini": f"registry={URL}\n//mirror.example/:_authToken={SECRET}\n",
    ".config/pnpm/config.yaml": f"registry: {URL}\n_auth: {SECRET}\n",
    ".bunfig.toml": f'[install]\nregistry = {{ url = "{URL}", token = "{SECRET}" }}\n',
    ".config/pypoetry/config.toml": f'[repositories.corp]\nurl = "{URL}"\n'
    f'[http-basic.corp]\npassword = "{SECRET}"\n',
    ".config/pdm/config.toml": f'[pypi]\nurl = "{URL}"\npassword = "{SECRET}"\n',
    ".gemrc": f":sources:\n- {URL}\n:rubygems_api_key: {SECRET}\n",
    ".bundle/config": f"BUNDLE_MIRROR__ALL: {URL}\nBUNDLE_MIRROR__EXAMPLE__COM: me:{SECRET}\n"
    f"BUNDLE_GEMS__EXAMPLE__COM: me:{SECRET}\n",
    ".tool-versions": f"# {SECRET}\nnodejs ref:{URL}\n",
}
SEARCH = "env; cat /proc/[0-9]*/environ; find ~ /etc/ /run/realm/etc -type f -exec cat {} + 2>&1"


def found_inside(user, **options):
    return user.attempt(SEARCH, **options).stdout.decode(errors="replace")


def test_each_settings_file_crosses_without_its_credentials(user):
    assert set(FILES) == {one.name for tool in TOOLS.values() for one in tool.settings}
    for name, text in FILES.items():
        put(user.home / name, "\ufeff" + text.replace("\n", "\r\n"))
    put(user.home / ".cargo/credentials.toml", f'token = "{SECRET}"')
    put(
        user.home / ".gitconfig",
        f'{GIT_CONFIG}[url "{URL}"]\ninsteadOf = a\n[url "{BARE}"]\ninsteadOf = b\n'
        f"[http]\nextraHeader = Authorization: {SECRET}\n[alias]\nup = push {URL}\n"
        f'ship = !deploy {SECRET}\n[filter "x"]\nclean = seal --password {SECRET}\n'
        f"[credential]\nhelper = !echo password={SECRET}\n[sendemail]\nsmtpPass = {SECRET}\n",
    )
    everything = found_inside(user)
    assert everything.count(BARE) >= len(FILES) + 2
    assert SECRET not in everything
    assert user.out(f"cd; grep -l {BARE} {' '.join(FILES)}").split() == list(FILES)


@pytest.mark.parametrize(
    "value", [URL, f"{BARE}?sig={SECRET}", TOKEN, f"-Dhttp.proxyPassword={SECRET}"]
)
def test_each_variable_crosses_without_its_credential(user, value):
    names = [name.replace("*", "X") for tool in TOOLS.values() for name in tool.variables]
    # Realm's own Python would not start with such a value.
    names.remove("PYTHONHASHSEED")
    done = user.attempt(SEARCH, env=dict.fromkeys(names, value))
    assert SECRET.encode() not in done.stdout + done.stderr
    if value.startswith("https"):
        assert all(f"{name}={BARE}".encode() in done.stdout for name in names)
    else:
        assert all(name.encode() in done.stderr for name in names)


def test_certificates_cross_and_the_key_beside_them_does_not(user):
    authority = trustme.CA()
    key = authority.private_key_pem.bytes().decode()
    file = put(user.home / "corp/ca.pem", key + authority.cert_pem.bytes().decode())
    names = [one for tool in TOOLS.values() for one in tool.certificates if one.isupper()]
    env = dict.fromkeys(names, str(file))
    for name in ("NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE"):
        trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        trust.load_verify_locations(cadata=user.out(f"cat ${name}", env=env))
        assert len(trust.get_ca_certs()) == 1
    assert key.splitlines()[1] not in found_inside(user, env=env)


def test_a_changed_setting_counts_at_once_unless_a_command_has_changed_the_file(user):
    yarnrc = put(user.home / ".yarnrc", "registry one\n")
    assert user.out("cat ~/.yarnrc") == "registry one"
    put(yarnrc, "registry two\n")
    assert user.out("cat ~/.yarnrc") == "registry two"
    yarnrc.unlink()
    assert user.out("ls ~/.yarnrc || echo none; echo mine >~/.yarnrc") == "none"
    put(yarnrc, "registry three\n")
    done = user.sh("cat ~/.yarnrc")
    assert (done.stdout, b"has its own ~/.yarnrc" in done.stderr) == (b"mine\n", True)
    user.outside('"$@" run -- rm /run/realm/home/.yarnrc && "$@" down')
    assert user.out("cat ~/.yarnrc") == "registry three"


def test_a_symlink_in_the_sandboxs_home_does_not_lead_a_setting_to_the_host(user):
    victim = put(user.home / "victim/pip/pip.conf", "mine")
    user.out(f"rm -rf ~/.config; ln -s {victim.parents[1]} ~/.config; ln -sf {victim} ~/.npmrc")
    put(user.home / ".npmrc", "fund=false\n")
    put(user.home / ".pip/pip.conf", "[global]\nretries = 1\n")
    user.out("true")
    assert victim.read_text() == "mine"


def test_a_settings_file_that_is_not_valid_is_named_and_not_quoted(user):
    put(user.home / ".cargo/config.toml", f"token = {SECRET}\n")
    said = user.attempt("true").stderr.decode()
    assert ".cargo/config.toml: it is not valid TOML" in said
    assert SECRET not in said


def test_the_hosts_cache_is_read_and_never_written(user):
    cache = user.home / ".cache/pip"
    put(cache / "http/one", "1"), put(cache / "http/two", "2")
    user.out("cd ~/.cache/pip/http; cat one; echo x >>one; rm two; echo 3 >three")
    assert {file.name: file.read_text() for file in (cache / "http").iterdir()} == {
        "one": "1",
        "two": "2",
    }
    user.realm("down")
    put(cache / "http/four", "4")
    assert user.out("cd ~/.cache/pip/http; cat *") == "41x\n3"


def test_a_cache_that_appears_later_is_shown_but_for_its_private_parts(user):
    user.out("true")
    put(user.home / ".cache/ms-playwright/chromium-1/chrome", "browser")
    put(user.home / ".cache/ms-playwright/mcp-chrome/Cookies", SECRET)
    assert user.out("find ~/.cache/ms-playwright -type f -exec cat {} +") == "browser"


@pytest.mark.parametrize("mirror", [None, URL, f"https://mirror.example/{TOKEN}/"])
def test_a_cache_that_may_list_a_credential_stays_out(user, mirror):
    put(user.home / ".npm/_cacache/content-v2/listing", SECRET)
    put(user.home / ".cargo/registry/crate", "other")
    if mirror:
        put(user.home / ".yarnrc", f"registry {mirror}\n")
    else:
        user.configure("host_caches = false")
    assert SECRET not in found_inside(user)
    assert user.out("cat ~/.cargo/registry/crate || :") == ("other" if mirror else "")


def test_a_setting_that_does_not_cross_as_it_is_is_named(user):
    lines = (
        f"@a:registry=https://a.example/{TOKEN}/\nregistry=${{MIRROR}}\n@secretlab:registry={BARE}"
    )
    put(user.home / ".npmrc", lines + "\nomit[]=dev\nomit[]=peer")
    done = user.attempt("cat ~/.npmrc")
    assert f"@secretlab:registry={BARE}\nomit[]=dev\nomit[]=peer\n".encode() in done.stdout
    assert b"so inside it is https://a.example/redacted/" in done.stderr
    assert b"realm allow --env MIRROR" in done.stderr


def test_pins_above_the_project_cross_but_not_through_a_symlink(user):
    put(user.home / "code/.python-version", "3.12\n")
    put(user.home / "code/mise.toml", f'[tools]\nnode = "20"\n[env]\nKEY = "{SECRET}"\n')
    (user.home / "code/.nvmrc").symlink_to(put(user.home / "private", SECRET))
    assert user.out("cd ..; cat .[np]* mise.toml") == '3.12\n[tools]\nnode = "20"'


def test_fixed_variables_and_allowed_ones(user):
    user.configure('[env]\nMODE = "a b $HOME"\n')
    env = {"MINE": "1"}
    assert user.out('echo "$MODE/$MINE"', env=env) == "a b $HOME/"
    assert user.realm("allow", "--env", "MINE", env=env).stdout == b"allowed: $MINE\n"
    assert user.out("echo $MINE", env=env) == "1"
    user.realm("allow", "--remove", "--env", "MINE")
    assert user.out("echo $MINE", env=env) == ""
    refused(user.realm("allow", "--env", "MINE=1"), "SCHEMA_INVALID", 1)


def test_a_folder_beside_the_project_is_shown_by_the_line_in_the_hint(user):
    library = put(user.project.parent / "lib/src/index.js", "code").parents[1]
    for name in (".env", "src/keys/server.key", ".git/config"):
        put(library / name, SECRET)
    said = user.sh("cat ../lib/src/index.js").stderr.decode()
    assert f"realm allow --file {library}/src/index.js" in said
    assert user.realm("allow", "--file", "../lib").returncode == 0
    put(library / ".env.local", SECRET)
    assert user.out("find ../lib -type f -exec cat {} +") == "code"
    assert user.denied("echo x >../lib/src/index.js")
    user.attempt("echo x >../lib/new")
    assert not (library / "new").exists()
    refused(user.realm("allow", "--file", str(user.home)), "SCHEMA_INVALID", 1)
    refused(user.realm("allow", "--file", "../missing"), "SCHEMA_INVALID", 1)
    assert user.out("cat ../lib/src/index.js") == "code"
    assert b"realm down" in user.realm("allow", "--remove", "--file", "../lib").stderr


def test_a_failure_names_what_the_sandbox_lacks(user, box):
    script(user.project / ".venv/bin/pytest", "echo tested")
    assert b"run it as .venv/bin/pytest" in user.realm("run", "--", "pytest").stderr
    assert b"run it as .venv/bin/pytest" in user.sh("pytest -q").stderr
    check = "import os; os.environ['DATABASE_URL']"
    done = user.realm("run", "--", "python3", "-c", check, env={"DATABASE_URL": SECRET})
    assert b"realm allow --env DATABASE_URL" in done.stderr
    assert SECRET.encode() not in done.stderr
    data = put(user.home / "data/set.csv")
    assert f"realm allow --file {data}" in box.run(["cat", str(data)]).notices[0]


def test_no_hint_is_given_for_a_credential_or_for_what_the_host_lacks_too(user):
    keys = [put(user.home / name) for name in (".ssh/id_ed25519", ".my.cnf", "work/server.key")]
    for path in (*keys, user.home / "missing"):
        done = user.sh(f"cat {path}")
        assert (done.returncode, b"realm allow" in done.stderr) == (1, False)


def test_nor_for_a_name_that_a_failing_test_only_prints(user):
    printed = f"expected {put(user.home / 'data/a')}; assert MY_KEY not in log; /home not found"
    done = user.sh(f"echo '{printed}' | tr ';' '\\n'; exit 1", env={"MY_KEY": "1"})
    assert (done.returncode, done.stderr) == (1, b"")


@pytest.mark.parametrize("command", ["sed s/password=.*/X/", "~/scripts/scrub"])
def test_nothing_is_staged_past_a_filter_that_cannot_run_inside(user, repo, command):
    script(user.home / "scripts/scrub", "echo X")
    user.outside(f"git config --global filter.scrub.clean '{command}'")
    put(repo / ".gitattributes", "*.ini filter=scrub")
    done = user.sh("echo password=1 >a.ini; git add a.ini")
    assert (done.returncode, b"realm: " in done.stderr) == (128, True)
    assert user.outside("git ls-files") == "README"


def test_a_server_on_the_host_is_named_and_a_port_that_nobody_has_is_not(user):
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket() as idle:
        idle.bind(("127.0.0.1", 0))
        port, other = server.getsockname()[1], idle.getsockname()[1]
        dial = (
            f"import socket; [socket.socket().connect_ex(('localhost', p)) for p in {port, other}]"
        )
        said = user.realm("run", "--", "python3", "-c", f"{dial}; exit(1)").stderr.decode()
    assert f"realm allow localhost:{port}" in said
    assert str(other) not in said
    assert f"localhost:{port}" in user.realm("why").stdout.decode()


def test_a_worktree_starts_with_its_main_checkouts_grants_and_address(user, repo):
    put(user.home / "work", "[user]\nemail = work@example.com\n")
    put(user.home / ".gitconfig", f'{GIT_CONFIG}[includeIf "gitdir:{repo}/"]\npath = ~/work\n')
    user.realm("allow", "example.com", "--env", "MINE")
    user.outside(f"git worktree add -q {user.home}/elsewhere")
    there = {"cwd": user.home / "elsewhere", "env": {"MINE": "1"}}
    commit = "git commit -q --allow-empty -m x; git log -1 --format=%ae; echo $MINE"
    assert user.out(commit, **there) == "work@example.com\n1"
    assert "example.com" in json.dumps(user.json("status", **there))
    user.realm("allow", "--remove", "--env", "MINE", **there)
    user.realm("down", **there)
    assert user.out("echo $MINE", **there) == ""


def test_a_commit_that_would_be_signed_says_that_it_is_not(user, repo):
    user.outside("git config commit.gpgsign true; git config gpg.format ssh")
    assert b"sign" not in user.attempt("git status").stderr
    assert b"not signed" in user.attempt("git commit -q --allow-empty -m second").stderr
    assert user.outside("git log -1 --format=%s") == "second"


def test_global_hooks_run_and_cannot_be_changed(user, repo):
    hook = script(user.home / "hooks/pre-commit", "echo refused by the hook; exit 1")
    put(user.home / "hooks/.env", SECRET)
    user.outside("git config --global core.hooksPath '~/hooks'")
    done = user.sh("git commit --allow-empty -m x")
    assert (done.returncode, b"refused by the hook" in done.stderr) == (1, True)
    assert user.denied(f"echo >{hook}")
    assert user.out(f"ls -A {hook.parent}") == "pre-commit"


def test_a_clone_that_borrows_its_objects_works(user, repo):
    user.outside("git clone -q --shared . ../borrower")
    there = {"cwd": repo.parent / "borrower"}
    user.out("git status -s; echo two >README; git commit -qam second", **there)
    assert user.outside("git fsck; git log --format=%s", **there) == "second\nfirst"
    assert user.out(f"ls -A {repo} {repo}/.git", **there).split()[1::2] == [".git", "objects"]


def test_a_command_cannot_borrow_another_repositorys_objects(user, repo):
    user.outside("git init -q ../other")
    other = repo.parent / "other/.git/objects"
    user.attempt(f"echo {other} >.git/objects/info/alternates")
    user.realm("down")
    assert user.out(f"test -e {other} || echo hidden") == "hidden"
    assert not os.path.exists(repo / ".git/objects/info/alternates")


@pytest.mark.own_daemon
def test_a_plugin_adds_a_tool(user, tmp_path):
    manual = Path(__file__).parents[2].joinpath("docs/plugins.md").read_text()
    source = manual.partition("## Tools")[2].partition("```python")[2].partition("```")[0]
    interpreter, packages = layered_python(tmp_path / "venv")
    install_plugin(packages, "acme", source, {"realm.tools": {"acme": "acme"}})
    install_plugin(packages, "faulty", "", {"console_scripts": {"faulty": "not:valid"}})
    put(user.home / ".acme.toml", f'mirror = "{BARE}"\nlogin = "{SECRET}"\n')
    put(user.home / ".cache/acme/one", "cached")
    user.program, user.env["ACME_MIRROR"] = launcher(interpreter), BARE
    shown = user.out("echo $ACME_MIRROR; cat ~/.acme.toml ~/.cache/acme/one")
    assert shown == f'{BARE}\nmirror = "{BARE}"\ncached'


def test_a_search_path_shows_its_own_prefix_and_no_outer_folder_called_lib(user):
    header = put(user.home / "var/lib/pad/include/pad.h", "header")
    put(user.home / "var/lib/database/rows", SECRET)
    env = {"CPATH": str(header.parent), "LD_LIBRARY_PATH": str(header.parents[1])}
    assert user.out(f"find {user.home}/var -type f -exec cat {{}} +", env=env) == "header"
