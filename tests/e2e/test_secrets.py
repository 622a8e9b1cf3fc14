"""The project's own secrets, against real bubblewrap."""

import os
import signal
import sqlite3
from contextlib import closing

import pytest
from scaffolding import eventually, put
from user import Nap, refused

from realm.history import database
from realm.history.objects import Reader

CANARY = "TOKEN=canary-31337\n"
SEARCH = "grep -rs canary . ; true"
CERTIFICATE = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
SECRETS = [
    ".env",
    ".npmrc",
    ".prod.env.swp",
    "a/.aws/credentials",
    "a/b c/.env.production",
    "a/prod.env",
    "keys/id_ed25519",
    "keys/tls.key",
    "keys/tls.pem",
    "keys/x.tfstate.backup",
    "odd\n\udcff*/.netrc",
]


def stored(user):
    """The contents of every file in the project's history."""
    (file,) = user.workspace_state.glob(f"*/{database.FILE_NAME}")
    with closing(sqlite3.connect(f"file:{file}?mode=ro", uri=True)) as db:
        digests = db.execute("SELECT digest FROM objects").fetchall()
        return b"".join(Reader(db).get(digest) for (digest,) in digests)


def test_secrets_at_any_depth_can_be_neither_read_nor_changed_nor_deleted(user):
    for name in SECRETS:
        put(user.project / name, CANARY)
    assert user.json("up")["hidden"] == SECRETS
    assert "keys/tls.key" in user.realm("status").stdout.decode()
    assert user.out(SEARCH) == ""
    user.attempt(
        "echo x >.env; echo x >n; mv n .npmrc; chmod 777 .env; mv .env e; rm -rf a keys odd*"
    )
    assert [(user.project / name).read_text() for name in SECRETS] == [CANARY] * len(SECRETS)
    assert user.out("tar cf /tmp/t . && cp -r . /tmp/copy && cat /tmp/copy/.env") == "TOKEN="


def test_what_is_no_secret_stays_readable(user, repo):
    put(repo / "tests/fixture.key", "committed")
    user.outside("git add -A; git commit -qm fixture")
    files = {
        ".env.example": "A=1",
        ".env": "A=1",
        "ca.pem": CERTIFICATE,
        "id_rsa.pub": "public",
        "node_modules/x/.env": "dependency",
        ".venv/pyvenv.cfg": "",
        ".venv/lib/site-packages/pip/cacert.pem": "dependency",
    }
    for name, text in files.items():
        put(repo / name, text)
    assert user.json("up")["hidden"] == []
    assert user.out(f"cat tests/fixture.key {' '.join(files)}") == "committed" + "".join(
        files.values()
    )
    user.out("git branch prod.env; rm -r tests .env")
    assert user.realm("undo", "--yes").returncode == 0
    assert (repo / "tests/fixture.key").read_text() == "committed"


def test_an_app_that_fails_for_want_of_its_env_is_told_why_and_how(user):
    put(user.project / ".env", CANARY)
    app = '. ./.env; test -n "$TOKEN"'
    assert b"realm allow --file .env" in user.sh(app).stderr
    assert user.sh("false").stderr == b""
    assert "realm allow --file .env" in user.realm("why").stdout.decode()
    user.realm("allow", "--file", ".env")
    assert user.sh(app).returncode == 0
    user.realm("down")
    assert user.sh(app).returncode == 0
    user.realm("allow", "--remove", "--file", ".env")
    assert user.sh(app).returncode == 1


@pytest.mark.own_daemon
@pytest.mark.parametrize(
    "move",
    [
        "ln -s config/.env link; ln config/.env hard",
        "mv config node_modules",
        "mkdir -p target; touch target/CACHEDIR.TAG; mv config target/",
        "mv config/.aws config/plain",
        "chmod 0 config",
        "mv open was-open; mv config open",
        "mv config node_modules; mkdir config; echo decoy >config/.env",
    ],
)
@pytest.mark.parametrize("crash", [False, True])
def test_no_link_move_or_restart_uncovers_one(user, move, crash):
    for name in ("config/.env", "config/.aws/credentials"):
        put(user.project / name, CANARY)
    put(user.project / "open/.env", "harmless")
    user.realm("allow", "--file", "open/.env")
    if crash:
        user.realm("up")
        pid = user.json("status")["daemon_pid"]
        user.start("run", "--", "sh", "-c", f"{move}; touch done; {Nap()}")
        eventually((user.project / "done").exists)
        os.kill(pid, signal.SIGKILL)
    else:
        user.attempt(move)
        assert user.out("grep -Rs canary . ; true") == ""
        user.realm("down")
    assert user.out("chmod -R u+rwx . 2>/dev/null; grep -Rs canary . ; true") == ""


def test_links_that_the_user_made_are_hidden_too(user):
    put(user.project / ".env", CANARY)
    put(user.project / "settings.txt", CANARY * 2)
    user.outside("mkdir node_modules; ln .env node_modules/x; ln -s settings.txt .env.local")
    assert user.out(SEARCH) == ""
    user.outside("mkdir -p web/node_modules")
    user.out("true")
    user.outside("ln .env notes.txt; ln .env web/node_modules/y")
    assert user.out(SEARCH) == ""


def test_one_that_the_user_makes_or_replaces_is_hidden_before_the_next_command(user, box):
    box.up()
    for _ in range(20):
        put(user.project / "new/draft", CANARY).rename(user.project / "new/.env")
        assert box.run("cat new/.env; echo end").text == "TOKEN=\nend\n"


@pytest.mark.parametrize("save", ["cat >.env", "cat >sedX4913; mv sedX4913 .env"])
def test_a_job_that_watches_never_reads_one_that_the_user_saves(user, box, save):
    put(user.project / ".env", CANARY)
    look = "echo began; until [ -e stop ]; do grep -rs canary .; done; cat .env"
    job = user.start("run", "--", "sh", "-c", look)
    assert job.stdout.readline() == b"began\n"
    for number in range(10):
        slowly = save.replace(";", "; sleep 0.06;")
        user.outside(slowly, input=f"{CANARY}PORT={number}\n")
    put(user.project / "sub/new.key", CANARY)
    box.run("touch stop")
    assert job.communicate(timeout=30)[0] == b"TOKEN=\nPORT=9\n"


def test_an_app_gets_the_harmless_values_and_no_other(user):
    text = "# was canary\nexport PORT=3000\nDEBUG=true\nKEY='canary\nX=canary'\n"
    put(user.project / ".env", f"{text}API=http://localhost:80/v1\nDB=pg://me:canary@localhost/a\n")
    put(user.project / ".npmrc", "@a:registry=https://r.test/\n//r.test/:_authToken=canary\n")
    assert user.out("cat .env .npmrc").split("\n") == [
        "export PORT=3000", "DEBUG=true", "KEY=", "API=http://localhost:80/v1", "DB=",
        "@a:registry=https://r.test/",
    ]  # fmt: skip


def test_one_that_a_command_makes_is_its_own_until_the_user_changes_it(user, box):
    assert user.out("mkdir out; echo k >out/test.key; cat out/test.key; rm out/test.key") == "k"
    user.out("echo generated >out/kept.key")
    user.realm("down")
    assert user.out("echo more >>out/kept.key; cat out/kept.key") == "generated\nmore"
    assert (user.project / "out/kept.key").read_text() == "generated\nmore\n"
    put(user.project / "out/kept.key", CANARY)
    assert user.out("cat out/kept.key") == ""


def test_short_lived_ones_end_no_job(user, box):
    job = box.detach(["sleep", "60"])["id"]
    user.out("for n in $(seq 300); do echo k >$n.key; rm $n.key; done")
    assert ([one["id"] for one in box.ps()], os.listdir(user.project)) == ([job], [])


def test_a_stand_in_goes_out_under_no_name_and_comes_back(user):
    put(user.project / ".env", CANARY)
    assert b"stays in the sandbox: copied, moved" in user.sh("cp .env copied; mv .env moved").stderr
    assert (os.listdir(user.project), user.out("cat .env")) == ([".env"], "TOKEN=")
    assert b"stand-in for a secret was changed" in user.sh("echo A=2 >>.env").stderr
    assert (user.project / ".env").read_text() == CANARY


def test_a_renamed_folder_takes_its_secrets_along(user):
    put(user.project / "api/.env", CANARY)
    put(user.project / "api/main.py", "code")
    user.out("mv api server")
    assert user.outside("find . -type f | sort; cat server/.env").split() == [
        "./server/.env", "./server/main.py", CANARY.strip()
    ]  # fmt: skip
    assert user.out("cat server/.env") == "TOKEN="


def test_a_stand_in_is_never_committed(user, repo):
    put(repo / "tracked/.env", "A=committed\n", 0o755)
    user.outside("git add -A; git commit -qm env")
    for name in ("tracked/.env", "config/.env.local", ".aws/config"):
        put(repo / name, CANARY, 0o755)
    put(repo / "config/app", "x")
    assert user.out("cat tracked/.env; git status --short") == "A=committed\n?? config/"
    user.out("mv config conf; git add -A; git commit -qam next")
    assert user.outside("git show --format= --name-only") == "conf/app"
    assert user.out("echo 2 >>README; git stash -q; git stash pop -q; git status -s") == "M README"


@pytest.mark.parametrize(
    "how",
    [
        "echo '!*.key' >.gitignore",
        "git config core.excludesFile x",
        "touch forced.key; git add -N .",
    ],
)
def test_nor_is_one_that_the_project_would_not_ignore(user, repo, how):
    user.outside(how)
    put(repo / "forced.key", CANARY)
    assert b"stages the stand-in" in user.attempt("git add -A; git commit -qm next").stderr
    assert "forced.key" not in user.outside("git ls-tree -r HEAD")
    assert (repo / "forced.key").read_text() == CANARY


@pytest.mark.parametrize("first", ["true", "git checkout -q --detach"])
def test_nor_does_a_commit_bring_one_out_that_the_index_no_longer_stages(user, repo, first):
    put(repo / "keys/forced.key", CANARY)
    commit = f"{first}; git add -f keys; git commit -qm next; git rm -qr --cached keys"
    assert b"stages the stand-in" in user.attempt(commit).stderr
    assert user.outside("git log --format=%s") == "first"


def test_history_neither_stores_nor_shows_nor_touches_one(user, box):
    put(user.project / ".env", CANARY)
    box.run("echo ordinary >a")
    put(user.project / ".env", CANARY * 2)
    assert [one["path"] for one in box.diff()["paths"]] == ["a"]
    box.restore(1)
    assert os.listdir(user.project) == [".env"]
    assert (user.project / ".env").read_text() == CANARY * 2
    assert box.log()["left_out"] == {".env": "hidden"}
    assert (b"ordinary" in (kept := stored(user)), b"canary" in kept) == (True, False)


def test_a_diff_does_not_show_one_that_was_stored_while_it_was_exposed(user, box):
    put(user.project / ".env", CANARY)
    box.allow_files([".env"])
    box.run("echo A=1 >>.env")
    step = box.diff()
    assert "canary" in step["paths"][0]["patch"]
    box.allow_files([".env"], remove=True)
    shown = box.diff(step["checkpoint"]["id"])["paths"]
    assert [(one["path"], one["patch"]) for one in shown] == [(".env", None)]


def test_the_settings_can_hide_more(user):
    user.configure('[files]\nhide = ["private", "*.sql"]')
    for name in ("a/private/x/y", "dump.sql"):
        put(user.project / name, CANARY)
    assert user.out(SEARCH) == ""
    refused(user.realm("read", "dump.sql"), "CREDENTIAL_PATH_DENIED", 1)
    user.configure('[files]\nhide = ["private"]')
    assert user.out(SEARCH) == f"./dump.sql:{CANARY.strip()}"


def test_a_conflict_in_a_tracked_one_can_be_seen_and_given_up(user, repo):
    user.outside(
        "echo A=0 >.env.test; git add -A; git commit -qm 0; git checkout -qb f; "
        "echo A=1 >.env.test; git commit -qam 1; "
        " git checkout -q main; echo A=2 >.env.test; git commit -qam 2"
    )
    user.sh("git merge f")
    assert user.out("grep -c A= .env.test; git merge --abort; cat .env.test") == "2\nA=2"


def test_thousands_are_all_hidden(user):
    for number in range(3000):
        put(user.project / f"d{number % 50}/{number}.key", CANARY)
    assert user.json("up")["hidden_count"] == 3000
    assert user.out(SEARCH) == ""


def test_exposing_a_file_that_is_not_there_says_so(user):
    assert b"there is no .evn yet" in user.realm("allow", "--file", ".evn").stderr
