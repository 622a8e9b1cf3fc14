import os
import subprocess
import sys

import mishaps
import pytest
from faults import ROUNDS, Faults
from user import SYSTEM_PATH

pytestmark = pytest.mark.slow


@pytest.mark.own_daemon
@pytest.mark.timeout(120 + 20 * ROUNDS)
def test_nothing_is_left_or_lost_whatever_is_killed_and_whenever(user):
    Faults(user).run()


@pytest.mark.timeout(120 + 20 * ROUNDS)
def test_the_folder_loses_nothing_whatever_is_deleted_moved_or_full(tmp_path):
    argv = ["unshare", "-rm", sys.executable, mishaps.__file__, tmp_path]
    env = {name: value for name, value in os.environ.items() if name.startswith("REALM_FAULT_")}
    done = subprocess.run(argv, env=env | {"PATH": SYSTEM_PATH}, capture_output=True, text=True)
    assert done.stdout == f"{ROUNDS} rounds\n", done.stderr
