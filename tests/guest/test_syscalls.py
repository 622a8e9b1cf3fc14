import _signal
import ast
import os
import select
import shutil
import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from user import SYSTEM_PATH

from realm import syscalls
from realm.guest import linux
from realm.guest.launch import PACKAGE

ROOT = Path(__file__).parents[2]
# What a Python lacks if it was built against glibc 2.17 and the kernel headers of that time.
NOT_IN_EVERY_PYTHON = {
    *"memfd_create pidfd_open pidfd_send_signal copy_file_range getrandom eventfd".split(),
    *"timerfd_create setns unshare P_PIDFD F_ADD_SEALS F_OFD_SETLK POSIX_SPAWN_CLOSEFROM".split(),
}


@pytest.fixture(params=["as built", "the C library's", "by number"])
def calls(request, monkeypatch):
    if request.param != "as built":
        monkeypatch.delattr(os, "memfd_create", raising=False)
        monkeypatch.delattr(os, "pidfd_open", raising=False)
        monkeypatch.delattr(_signal, "pidfd_send_signal", raising=False)
    if request.param == "by number":
        monkeypatch.setattr(linux, "_libc", SimpleNamespace(syscall=linux._libc.syscall))
    return syscalls


def test_a_memory_file_holds_its_data_and_is_not_inherited(calls):
    with open(calls.memory_file("name", b"data"), "rb") as file:
        assert (file.read(), os.get_inheritable(file.fileno())) == (b"data", False)


def test_a_process_is_signalled_and_awaited_through_its_descriptor(calls):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        pidfd = calls.pidfd_open(child.pid)
        calls.pidfd_send_signal(pidfd, signal.SIGKILL)
        select.select([pidfd], [], [])
    assert (child.returncode, os.get_inheritable(pidfd)) == (-signal.SIGKILL, False)
    with pytest.raises(ProcessLookupError):
        calls.pidfd_send_signal(pidfd, signal.SIGKILL)
    os.close(pidfd)


def test_no_other_module_relies_on_what_some_pythons_lack():
    found = {
        file.relative_to(ROOT).as_posix()
        for folder in ("realm", "drivers", "plugins", "docs")
        for file in (ROOT / folder).rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if (isinstance(node, ast.keyword) and node.arg == "setsid")
        or (
            isinstance(node, ast.Attribute)
            and node.attr in NOT_IN_EVERY_PYTHON
            and ast.unparse(node.value) in ("os", "signal", "_signal", "fcntl")
        )
    }
    assert found == {"realm/syscalls.py"}


def test_the_guest_loads_on_the_oldest_python_that_an_image_may_have():
    if not (python := shutil.which("python3.11", path=SYSTEM_PATH)):
        pytest.skip("there is no Python 3.11")
    modules = "realm.guest.init, realm.guest.intercept, realm.guest.terminal"
    code = f"import sys; sys.path.append({os.path.dirname(PACKAGE)!r}); import {modules}"
    assert subprocess.run([python, "-I", "-S", "-B", "-c", code]).returncode == 0
