"""Puts a sandbox in cgroups of its own: on v2 in a scope that systemd delegates, on v1 directly."""

import errno
import logging
import os
import signal
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import trio

from realm.guest.cgroups import CONTROLLERS, folder_of
from realm.kernel import atomic
from realm.kernel.store import sandbox_name
from realm.ports import Context

log = logging.getLogger(__name__)

_PERIOD = 100_000
_BUSCTL = "/usr/bin/busctl"
_SYSTEMD = "org.freedesktop.systemd1"
_SCOPE_SECONDS = 3
_RECORDS = "bwrap-cgroups"
# Their cgroups are still empty, and must not pass for abandoned.
_starting: set[Path] = set()


def settings_for(limit: str, value: float, version: int) -> dict[str, str]:
    """The files to write. The first sets the limit; a second, where it exists, rules out swap."""
    if limit == "processes":
        return {"pids.max": str(int(value))}
    if limit == "cpus":
        quota = round(value * _PERIOD)
        return (
            {"cpu.max": f"{quota} {_PERIOD}"} if version == 2 else {"cpu.cfs_quota_us": str(quota)}
        )
    size = str(int(value) << 20)
    if version == 2:
        return {"memory.max": size, "memory.swap.max": "0"}
    return {"memory.limit_in_bytes": size, "memory.memsw.limit_in_bytes": size}


def scope_argv(name: str, pid: int) -> list[str]:
    """With Delegate, systemd leaves the scope's inside to Realm, and does not stop it on an OOM."""
    properties = [
        ("PIDs", "au", "1", str(pid)),
        ("Delegate", "b", "true"),
        ("TasksMax", "t", str(2**64 - 1)),
        ("CollectMode", "s", "inactive-or-failed"),
        # A sandbox's process 1 never gets SIGTERM, and systemd would wait 90 s for it.
        ("KillSignal", "i", str(signal.SIGKILL.value)),
    ]
    method = [_SYSTEMD, "/org/freedesktop/systemd1", f"{_SYSTEMD}.Manager", "StartTransientUnit"]
    array = [str(len(properties)), *(word for words in properties for word in words)]
    arguments = ["ssa(sv)a(sa(sv))", f"{name}.scope", "fail", *array, "0"]
    return [_BUSCTL, "--user" if os.geteuid() else "--system", "call", *method, *arguments]


def _write(file: Path, text: str) -> None:
    fd = os.open(file, os.O_WRONLY)
    try:
        os.write(fd, text.encode())
    finally:
        os.close(fd)


class Confinement:
    def __init__(self, context: Context, session: str) -> None:
        self._name = sandbox_name(session)
        self._record = context.folder / _RECORDS / session

    async def apply(self, pid: int, wanted: Mapping[str, float]) -> dict[str, float]:
        """Gives the limits that are now in force."""
        places = {limit: folder_of(pid, CONTROLLERS[limit]) for limit in wanted}
        on_v2 = [limit for limit in places if places[limit][1] == 2]
        scope = await self._delegated_scope(pid) if on_v2 else None
        groups = {
            limit: (parent / self._name, version)
            for limit, (own, version) in places.items()
            if (parent := scope if version == 2 else own) and os.access(parent, os.W_OK)
        }
        _starting.add(self._record)
        try:
            return (
                await trio.to_thread.run_sync(self._confine, pid, wanted, groups) if groups else {}
            )
        finally:
            _starting.discard(self._record)

    async def _delegated_scope(self, pid: int) -> Path | None:
        if not os.path.exists("/run/systemd/system") or not os.path.exists(_BUSCTL):
            return None
        with trio.move_on_after(_SCOPE_SECONDS):
            done = await trio.run_process(
                scope_argv(self._name, pid),
                # Not the caller's, which after `su` is another user's.
                env={"XDG_RUNTIME_DIR": f"/run/user/{os.geteuid()}"},
                capture_stdout=True,
                capture_stderr=True,
                check=False,
            )
            if done.returncode:
                said = done.stderr.decode(errors="replace").strip()
                log.warning("systemd gave no scope: %s", said)
                return None
            # The call only queues the job.
            while (scope := folder_of(pid, "")[0]).name != f"{self._name}.scope":
                await trio.sleep(0.002)
            return scope
        log.warning("systemd gave no scope within %s s", _SCOPE_SECONDS)
        return None

    def _confine(
        self, pid: int, wanted: Mapping[str, float], groups: Mapping[str, tuple[Path, int]]
    ) -> dict[str, float]:
        self._record.parent.mkdir(0o700, exist_ok=True)
        listed = b"\0".join(bytes(group) for group, _ in groups.values())
        atomic.write(self._record, listed, durable=False)
        in_force = {}
        for limit, (group, version) in groups.items():
            (file, value), *more = settings_for(limit, wanted[limit], version).items()
            try:
                group.mkdir(exist_ok=True)
                _write(group / "cgroup.procs", str(pid))
                if version == 2:
                    # Only now: a cgroup that holds a process cannot pass on a controller.
                    _write(group.parent / "cgroup.subtree_control", f"+{CONTROLLERS[limit]}")
                _write(group / file, value)
            except OSError as error:
                log.warning("cannot limit %s in %s: %s", limit, group, error)
                continue
            for file, value in more:
                with suppress(OSError):
                    _write(group / file, value)
            in_force[limit] = wanted[limit]
        return in_force

    @staticmethod
    def release_empty(context: Context) -> None:
        """Remove the cgroups of sandboxes that have ended. Linux refuses for the others."""
        for record in set((context.folder / _RECORDS).glob("[!.]*")) - _starting:
            in_use = False
            for group in record.read_bytes().split(b"\0"):
                try:
                    os.rmdir(group)
                except OSError as error:
                    in_use |= error.errno == errno.EBUSY
            if not in_use:
                record.unlink()
