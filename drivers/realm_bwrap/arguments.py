"""bubblewrap's options for a sandbox, as a pure function of its spec."""

from pathlib import PurePath

from realm.guest.launch import GUEST_MOUNT
from realm.guest.mounts import protections
from realm.policy.inside import HOME, HOSTNAME, SCRATCH, Account
from realm.ports import Mount, SandboxSpec

# Each is required. `--unshare-all` would go on without a user namespace.
NAMESPACES = [f"--unshare-{name}" for name in ("user", "ipc", "pid", "net", "uts", "cgroup")]
DEVICES = [f"/dev/{name}" for name in ("null", "zero", "full", "random", "urandom", "tty")]

_OPTIONS = {"read": "--ro-bind-try", "write": "--bind", "link": "--symlink"}


def options(spec: SandboxSpec, account: Account, seccomp_fd: int) -> list[str]:
    mounts = [
        *spec.mounts,
        *spec.needs.mounts,
        GUEST_MOUNT,
        Mount("write", HOME, str(spec.home)),
        Mount("write", str(spec.workspace), str(spec.workspace)),
    ]
    words = [
        *NAMESPACES,
        *("--uid", str(account.uid), "--gid", str(account.gid), "--hostname", HOSTNAME),
        *("--cap-drop", "ALL", "--seccomp", str(seccomp_fd)),
        *("--die-with-parent", "--new-session", "--as-pid-1", "--chdir", "/"),
        *("--proc", "/proc", "--dev", "/dev"),
        *(word for folder in SCRATCH for word in ("--tmpfs", folder)),
    ]
    for mount in sorted(mounts, key=lambda mount: PurePath(mount.target).parts):
        if mount.kind == "hide":
            words += ["--tmpfs", mount.target]
        else:
            words += [_OPTIONS[mount.kind], mount.source, mount.target]
    for kind, path, _ in protections(spec.workspace, spec.protected):
        words += ["--ro-bind" if kind == "protect" else "--bind", path, path]
    sealed = [mount.target for mount in mounts if mount.kind == "hide"]
    if account.host_root:
        # Root owns the entries of /proc, and their modes are shared with the host's.
        sealed.append("/proc")
    for path in [*sealed, "/dev", "/"]:
        words += ["--remount-ro", path]
    return words
