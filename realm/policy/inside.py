"""What is the same inside every sandbox: its home, its name, and the account that it runs as."""

import os
import pwd
from dataclasses import dataclass
from functools import cache

ROOT = "/run/realm"
# Not at the real home's path: toolchains are mounted there, and a mount point must never lie in a
# folder that an earlier sandbox could fill with symlinks.
HOME = f"{ROOT}/home"
ETC = f"{ROOT}/etc"
#: Where the objects of the user's repository are shown.
GIT = f"{ROOT}/git"
HOSTNAME = "realm"
SCRATCH = ("/tmp", "/var/tmp", "/dev/shm")


@dataclass(frozen=True)
class Account:
    name: str
    uid: int
    gid: int
    host_root: bool = False


@cache
def account() -> Account:
    if os.geteuid() == 0:
        # Programs that see uid 0 try root's powers, and fail without them: `tar x`, for one.
        return Account("realm", 1000, 1000, host_root=True)
    try:
        name = pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        name = "realm"
    return Account(name, os.geteuid(), os.getegid())


def etc_files() -> dict[str, bytes]:
    """Stand-ins for the files of /etc that would tell of the host's users and network."""
    user = account()
    files = {
        "passwd": (
            f"{user.name}:x:{user.uid}:{user.gid}::{HOME}:/bin/sh\n"
            "root:x:0:0::/root:/bin/sh\n"
            "nobody:x:65534:65534::/nonexistent:/bin/false\n"
        ),
        "group": f"{user.name}:x:{user.gid}:\nroot:x:0:\nnogroup:x:65534:\n",
        "hostname": f"{HOSTNAME}\n",
        "hosts": f"127.0.0.1 localhost {HOSTNAME}\n::1 localhost\n",
        "resolv.conf": "nameserver 127.0.0.1\n",
        "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
    }
    return {name: os.fsencode(text) for name, text in files.items()}
