"""bubblewrap's options for a sandbox, as a pure function of its spec."""

from realm.guest.launch import GUEST_MOUNT, all_mounts
from realm.policy.inside import HOSTNAME, SCRATCH, Account
from realm.ports import SandboxSpec

# Each is required. `--unshare-all` would go on without a user namespace.
NAMESPACES = [f"--unshare-{name}" for name in ("user", "ipc", "pid", "net", "uts", "cgroup")]

_OPTIONS = {"read": "--ro-bind-try", "write": "--bind", "link": "--symlink"}


def options(spec: SandboxSpec, account: Account, seccomp_fd: int) -> list[str]:
    mounts = all_mounts(spec, GUEST_MOUNT)
    words = [
        *NAMESPACES,
        *("--uid", str(account.uid), "--gid", str(account.gid), "--hostname", HOSTNAME),
        *("--cap-drop", "ALL", "--seccomp", str(seccomp_fd)),
        *("--die-with-parent", "--new-session", "--as-pid-1", "--chdir", "/"),
        *("--proc", "/proc", "--dev", "/dev"),
        *(word for folder in SCRATCH for word in ("--tmpfs", folder)),
    ]
    for mount in mounts:
        if mount.kind == "hide":
            words += ["--tmpfs", mount.target]
        else:
            words += [_OPTIONS[mount.kind], mount.source, mount.target]
    sealed = [mount.target for mount in mounts if mount.kind == "hide"]
    for path in [*sealed, "/dev", "/"]:
        words += ["--remount-ro", path]
    return words
