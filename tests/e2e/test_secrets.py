"""The project's own secrets, against real bubblewrap."""

import os
import signal
import sqlite3
from contextlib import closing

import pytest
from scaffolding import eventually, put
from user import Nap, refused

from realm.guard.hiding import MAX_HIDDEN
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
    assert user.out("tar cf /tmp/t . && cp -r . /tmp/copy && cat /tmp/copy/.env") == ""


def test_what_is_no_secret_stays_readable(user, repo):
    put(repo / "tests/fixture.key", "committed")
    user.outside("git add -A; git commit -qm fixture")
    files = {
        ".env.example": "A=1",
        ".env": "A=1",
        "ca.pem": CERTIFICATE,
        "id_rsa.pub": "public",
        "node_modules/x/.env": "dependency",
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
    user.outside("ln .env notes.txt")
    assert user.out(SEARCH) == ""


def test_one_that_the_user_makes_or_replaces_is_hidden_before_the_next_command(user, box):
    box.up()
    for _ in range(20):
        put(user.project / "new/draft", CANARY).rename(user.project / "new/.env")
        assert box.run("cat new/.env; echo end").text == "end\n"


def test_one_that_appears_is_hidden_from_a_running_job_too(user):
    look = "until mountpoint -q .env; do sleep 0.02; done; cat .env; echo end"
    job = user.start("run", "--", "sh", "-c", f"touch started; {look}")
    eventually((user.project / "started").exists)
    put(user.project / ".env", CANARY)
    assert job.communicate(timeout=30)[0] == b"end\n"


def test_a_mask_is_never_committed(user, repo):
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
    assert b"forced.key is hidden, but" in user.attempt("git add -A; git commit -qm next").stderr
    assert "forced.key" not in user.outside("git ls-tree -r HEAD")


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


def test_a_job_is_ended_if_new_ones_cannot_be_hidden(user):
    nap = Nap()
    job = user.start("run", "--", "sh", "-c", f"echo began; {nap}")
    assert job.stdout.readline() == b"began\n"
    (keys := user.home / "keys").mkdir()
    for number in range(MAX_HIDDEN + 1):
        os.mknod(keys / f"{number}.key")
    keys.rename(user.project / "keys")
    assert b"files that look like secrets" in job.communicate(timeout=60)[1]
    assert (job.returncode, nap.pids) == (143, [])


def test_exposing_a_file_that_is_not_there_says_so(user):
    assert b"there is no .evn yet" in user.realm("allow", "--file", ".evn").stderr
