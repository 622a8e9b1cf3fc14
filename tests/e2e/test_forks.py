"""A program that uses the SDK forks while a call is under way."""

import subprocess
import sys

from user import Nap

PRELUDE = """
import os, realm, stat, sys, threading, time
from pathlib import Path

box = realm.connect()
box.up()

def fork_and_stay():
    '''The child lives until this process ends.'''
    reader, writer = os.pipe()
    if not os.fork():
        os.close(writer)
        os.read(reader, 1)
        os._exit(0)

def in_child(work):
    if not (pid := os.fork()):
        os._exit(work())
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
"""


def program(user, code):
    argv = [sys.executable, "-I", "-W", "ignore::DeprecationWarning", "-c", PRELUDE + code]
    done = subprocess.run(
        argv, cwd=user.project, env=user.env, capture_output=True, text=True, timeout=60
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def test_input_still_ends(user):
    code = """
script = "echo forked; until test -e go; do sleep 0.01; done; wc -c"
pieces = box.stream(script, input=b"x" * 200_000, timeout=20)
print(next(pieces).data.decode())
fork_and_stay()
Path("go").touch()
print(next(pieces).data.decode())
"""
    assert program(user, code) == ["forked", "200000"]


def test_closing_a_stream_still_ends_its_command(user):
    code = f"""
pieces = box.stream("echo; {Nap()}")
next(pieces)
fork_and_stay()
print(len(box.ps()))
pieces.close()
while box.ps():
    time.sleep(0.01)
"""
    assert program(user, code) == ["1"]


def test_the_child_makes_its_own_calls_and_disturbs_none_of_the_parents(user):
    code = """
pieces = box.stream("echo; until test -e go; do sleep 0.01; done; exit 4")
next(pieces)
box.run(["true"])
# These take the numbers that the pipes of that call had.
files = [open(sys.executable, "rb") for _ in range(6)]

def work():
    pieces.close()
    assert all(file.read(4) == b"\\x7fELF" for file in files)
    return box.run("exit 3").exit_code

print(in_child(work), box.run("touch go").exit_code, list(pieces)[-1].exit_code)
"""
    assert program(user, code) == ["3", "0", "4"]


def test_no_moment_of_a_call_leaves_the_child_a_descriptor(user):
    code = """
import _socket

def identities():
    found = (os.fstat(fd) for fd in range(3, 64) if os.path.exists(f"/proc/self/fd/{fd}"))
    return {(one.st_dev, one.st_ino) for one in found}

def fork_now():
    outcomes.append(in_child(lambda: len(identities() & made)))

def and_fork(make):
    '''Another thread forks as soon as the descriptor exists, unless it is made to wait.'''
    def wrapper(*arguments):
        before, result = identities(), make(*arguments)
        made.update(identities() - before)
        threads.append(threading.Thread(target=fork_now))
        threads[-1].start()
        threads[-1].join(0.05)
        return result
    return wrapper

made, threads, outcomes = set(), [], []
box.close()
os.pipe, _socket.socket = and_fork(os.pipe), and_fork(_socket.socket)
print(box.run(["cat"], input="ran").text)
for thread in threads:
    thread.join()
print(*outcomes)
"""
    assert program(user, code) == ["ran", "0", "0", "0", "0"]
