"""The system calls that a sandbox may not make, and those that its guest hears, as filters."""

import errno
import platform
import socket
import termios
from functools import cache
from typing import Any

from realm.ports import Code, RealmError
from realm.syscalls import memory_file

SECCOMP_MISSING = Code("SECCOMP_MISSING")

# Parts of the kernel that no build or test needs, and that exploits often do.
_REFUSED = """
    acct add_key bpf clock_adjtime clock_settime create_module delete_module finit_module fsconfig
    fsmount fsopen fspick init_module ioperm iopl kexec_file_load kexec_load keyctl lookup_dcookie
    mount mount_setattr move_mount open_by_handle_at open_tree perf_event_open pivot_root quotactl
    quotactl_fd reboot request_key setns settimeofday swapoff swapon syslog umount umount2 uselib
    userfaultfd vhangup
""".split()
# A filter cannot see these calls' real arguments. On ENOSYS, programs use the older calls.
_ABSENT = ["clone3", "io_uring_enter", "io_uring_register", "io_uring_setup"]
# Others, such as vsock, reach past the network namespace.
_FAMILIES = {socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK}
_CLONE_NEWUSER = 0x10000000
_LOW_32_BITS = 0xFFFFFFFF
_INTERCEPTED = ["rmdir", "unlinkat", "rename", "renameat", "renameat2"]
_AT_REMOVEDIR = 0x200


@cache
def program() -> bytes:
    """The filter as BPF. A program built for another architecture is killed at its first call."""
    try:
        import pyseccomp as seccomp
    except (ImportError, OSError, RuntimeError) as error:
        raise RealmError(
            SECCOMP_MISSING,
            "the libseccomp library is not installed",
            "install libseccomp2 (Debian, Ubuntu) or libseccomp with your package manager",
        ) from error

    rules = seccomp.SyscallFilter(seccomp.ALLOW)
    rules.set_attr(seccomp.Attr.ACT_BADARCH, seccomp.KILL_PROCESS)

    def refuse(name: str, *conditions: object, error: int = errno.EPERM) -> None:
        number = seccomp.resolve_syscall(seccomp.Arch.NATIVE, name)
        # -1 is a name that this libseccomp does not know.
        if number != -1:
            rules.add_rule(seccomp.ERRNO(error), number, *conditions)

    def bits(index: int, mask: int, value: int) -> object:
        return seccomp.Arg(index, seccomp.MASKED_EQ, mask, value)

    for name in _REFUSED:
        refuse(name)
    for name in _ABSENT:
        refuse(name, error=errno.ENOSYS)
    # A nested user namespace would hand every capability back.
    refuse("unshare", bits(0, _CLONE_NEWUSER, _CLONE_NEWUSER))
    refuse("clone", bits(platform.machine() == "s390x", _CLONE_NEWUSER, _CLONE_NEWUSER))
    # The guest's limits are those of every later command.
    refuse("prlimit64", seccomp.Arg(0, seccomp.NE, 0), seccomp.Arg(2, seccomp.NE, 0))
    for request in (termios.TIOCSTI, termios.TIOCLINUX):
        refuse("ioctl", bits(1, _LOW_32_BITS, request))
    for family in set(range(max(_FAMILIES))) - _FAMILIES:
        refuse("socket", seccomp.Arg(0, seccomp.EQ, family), error=errno.EAFNOSUPPORT)
    refuse("socket", seccomp.Arg(0, seccomp.GT, max(_FAMILIES)), error=errno.EAFNOSUPPORT)

    return _compiled(rules)


@cache
def interception() -> tuple[bytes, int, dict[int, str]] | None:
    """For `intercept`: a filter, the number of seccomp(2), and the filter's calls by number.

    None if libseccomp is older than 2.5, or Linux than 5.0.
    """
    import pyseccomp as seccomp

    numbers = {seccomp.resolve_syscall(seccomp.Arch.NATIVE, name): name for name in _INTERCEPTED}
    # A newer architecture has only the newer calls.
    calls = {number: name for number, name in numbers.items() if number >= 0}
    of_a_folder = seccomp.Arg(2, seccomp.MASKED_EQ, _AT_REMOVEDIR, _AT_REMOVEDIR)
    rules = seccomp.SyscallFilter(seccomp.ALLOW)
    try:
        for number, name in calls.items():
            rules.add_rule(seccomp.NOTIFY, number, *[of_a_folder] * (name == "unlinkat"))
    except OSError:
        return None
    return _compiled(rules), seccomp.resolve_syscall(seccomp.Arch.NATIVE, "seccomp"), calls


def _compiled(rules: Any) -> bytes:
    with open(memory_file("seccomp"), "w+b") as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()
