"""A SQLite database crosses whole, also while a program has it open."""

import sqlite3
from contextlib import closing

import pytest
from scaffolding import eventually

MODES = pytest.mark.parametrize("mode", ["wal", "delete"])


def inside(sql, then="db.close()"):
    code = "import sqlite3, os, time; db = sqlite3.connect('app.db', isolation_level=None)\n"
    return [
        "python3",
        "-c",
        f"{code}for one in {sql.split(';')!r}: print(*db.execute(one), end='')\n{then}",
    ]


@pytest.fixture
def app(user, mode):
    """The user's own program, which keeps the database open."""
    with closing(sqlite3.connect(user.project / "app.db", isolation_level=None)) as db:
        db.executescript(
            f"PRAGMA journal_mode = {mode}; CREATE TABLE t (a); INSERT INTO t VALUES (1)"
        )
        yield db


@MODES
def test_a_migration_reaches_an_app_that_has_it_open(box, app):
    assert box.run(inside("ALTER TABLE t ADD b DEFAULT 2")).notices == ()
    assert app.execute("SELECT b FROM t").fetchall() == [(2,)]
    app.execute("INSERT INTO t VALUES (3, 4)")
    assert box.run(inside("SELECT * FROM t")).text == "(1, 2) (3, 4)"
    assert (app.execute("PRAGMA integrity_check").fetchone(), box.review()["held"]) == (("ok",), [])


@MODES
def test_the_users_rows_reach_a_job_that_has_it_open(box, app):
    wait = "while len(db.execute('SELECT * FROM t').fetchall()) < 2: time.sleep(0.02)\n"
    job = box.detach(
        inside("SELECT 1", f"print(flush=True)\n{wait}db.execute('INSERT INTO t VALUES (3)')")
    )
    eventually(lambda: list(box.logs(job["id"])))
    app.execute("INSERT INTO t VALUES (2)")
    eventually(lambda: app.execute("SELECT sum(a) FROM t").fetchone() == (6,))


@MODES
def test_a_command_that_is_killed_in_a_transaction_changes_nothing(user, box, app):
    fill = "INSERT INTO t SELECT randomblob(3000000)"
    done = box.run(inside(f"PRAGMA cache_size = 5;BEGIN;{fill}", "os.kill(os.getpid(), 9)"))
    assert done.exit_code == 137
    assert app.execute("SELECT * FROM t").fetchall() == [(1,)]
    assert box.run(inside("SELECT * FROM t")).text == "(1,)"
    assert not (user.project / "app.db-journal").exists()


@MODES
def test_when_both_write_the_users_rows_stand_and_the_others_are_held(box, app):
    box.up()
    app.executescript("BEGIN IMMEDIATE; INSERT INTO t VALUES (2)")
    box.run(inside("INSERT INTO t VALUES (3)"))
    app.execute("COMMIT")
    assert box.run(inside("SELECT * FROM t")).text == "(1,) (2,)"
    assert [one["path"] for one in box.review()["held"]] == ["app.db"]


@MODES
def test_one_that_is_made_inside_arrives_and_undo_takes_a_change_back(user, box, mode):
    box.run(
        inside(
            f"PRAGMA journal_mode = {mode};CREATE TABLE t (a);INSERT INTO t VALUES (1)",
            "os._exit(0)",
        )
    )
    box.run(inside("DELETE FROM t"))
    box.undo()
    assert [path.name for path in user.project.iterdir()] == ["app.db"]
    with closing(sqlite3.connect(user.project / "app.db")) as db:
        assert db.execute("SELECT * FROM t").fetchall() == [(1,)]
