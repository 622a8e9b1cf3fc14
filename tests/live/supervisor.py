"""Starts one exec of the stand-in gateway, as OpenShell's supervisor does.

It joins the container, takes the policy's user, enters a new Landlock domain with the policy's
paths, and runs the command line in a login bash. Its arguments are the container's first process,
the policy as JSON, and the line.
"""

import ctypes
import json
import os
import signal
import stat
import struct
import sys

LANDLOCK_CREATE_RULESET, LANDLOCK_ADD_RULE, LANDLOCK_RESTRICT_SELF = 444, 445, 446
LANDLOCK_RULE_PATH_BENEATH = 1
PR_SET_NO_NEW_PRIVS = 38
# The access rights of Landlock's ABI 2: all, those that only read, and those that suit a file.
ALL, READ, FILE = (1 << 14) - 1, 0b1101, 0b0111
NAMESPACES = ("user", "mnt", "pid", "net")

libc = ctypes.CDLL(None, use_errno=True)


def checked(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def ruleset(files):
    """A path that is missing is an error, as under `hard_requirement`."""
    rules = checked(libc.syscall(LANDLOCK_CREATE_RULESET, struct.pack("Q", ALL), 8, 0))
    for key, access in (("readOnly", READ), ("readWrite", ALL)):
        for path in files[key]:
            fd = os.open(path, os.O_PATH)
            allowed = access if stat.S_ISDIR(os.fstat(fd).st_mode) else access & FILE
            rule = struct.pack("=Qi", allowed, fd)
            checked(libc.syscall(LANDLOCK_ADD_RULE, rules, LANDLOCK_RULE_PATH_BENEATH, rule, 0))
    return rules


def become(policy, line):
    os.setsid()
    rules = ruleset(policy["filesystem"])
    os.setgid(int(policy["process"]["runAsGroup"]))
    os.setuid(int(policy["process"]["runAsUser"]))
    checked(libc.prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
    checked(libc.syscall(LANDLOCK_RESTRICT_SELF, rules, 0))
    env = {"HOME": "/sandbox", "PATH": "/usr/local/bin:/usr/bin:/bin", "TERM": "dumb"}
    os.execve("/bin/bash", ["/bin/bash", "-lc", line], env)


if __name__ == "__main__":
    # Python ignores these, and a command would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    for fd in [os.open(f"/proc/{sys.argv[1]}/ns/{kind}", os.O_RDONLY) for kind in NAMESPACES]:
        checked(libc.setns(fd, 0))
    if not (child := os.fork()):
        become(json.loads(sys.argv[2]), sys.argv[3])
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    # The real one reports any death by a signal as 1.
    os._exit(status if status >= 0 else 1)
