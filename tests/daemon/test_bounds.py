import os
import subprocess
import sys

import pytest
import trio

from realm.daemon import boot, jobs, logs, server
from realm.folders import Folders, make_private
from realm.kernel.errors import RealmError


def test_a_jobs_log_keeps_its_tail_and_says_what_it_dropped():
    log = jobs.JobOutput()
    log.append(b"a" * jobs.LOG_BYTES)
    log.append(b"end")
    data, dropped = log.since(0)
    assert (len(data), data[-4:], dropped) == (jobs.LOG_BYTES, b"aend", 3)
    assert log.since(jobs.LOG_BYTES + 1) == (b"nd", 0)


def test_one_command_too_many_is_refused():
    table = jobs.Jobs()
    added = [table.add(["x"], "") for _ in range(jobs.MAX_RUNNING)]
    with pytest.raises(RealmError, match="LIMIT_EXCEEDED"):
        table.add(["x"], "")
    table.retire(added[0])
    assert table.add(["x"], "").id == jobs.MAX_RUNNING + 1


def test_the_daemons_log_is_bounded_and_holds_no_control_character(tmp_path):
    code = (
        "import logging, sys; from realm.daemon.logs import log_to; log_to(sys.argv[1])\n"
        "for _ in range(900): logging.warning('\\x1b[2J' + 'x' * 9000)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "log"], check=True)
    contents = [path.read_bytes() for path in tmp_path.iterdir()]
    assert len(contents) == 2
    assert all(len(data) <= logs.MAX_BYTES and b"\x1b" not in data for data in contents)


async def test_a_daemon_with_no_session_exits_when_idle(tmp_path, autojump_clock):
    where = Folders({"REALM_HOME": str(tmp_path)})
    make_private(where.state)
    lock = boot.take_lock(where)
    assert boot.take_lock(where) is None
    await server.Server(where, lock, boot.listen(where)).serve()
    os.close(lock)
    assert trio.current_time() == server.IDLE_SECONDS
