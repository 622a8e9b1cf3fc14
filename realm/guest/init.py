"""Process 1 of a sandbox: forks workers, and ends whatever a worker leaves behind.

Each worker is a subreaper, so all that its command starts stays beneath it, `setsid` or not. To
end a command the daemon hangs up on the worker. Process 1 then kills the worker, inherits the
tree and ends it, and only then closes its own copy of the socket, which tells the daemon.
"""

from __future__ import annotations

import _signal
import _socket
import os
import select
import sys
import time

from realm.guest import linux, protocol, worker
from realm.streams import Loop
from realm.wire import Channel

_RESCAN_SECONDS = 0.01


class Init:
    def __init__(self, control: Channel) -> None:
        self._control = control
        self._loop = Loop()
        self._alarm = linux.child_alarm()
        self._workers: dict[int, int] = {}
        # The sockets of dead workers, the strays that had their SIGTERM, and when SIGKILL is due.
        self._closing: list[int] = []
        self._warned: set[int] = set()
        self._kill_at = 0.0
        # The descriptors whose messages are not whole yet, and the mount points' last names.
        self._fds: list[int] = []
        self._mounted: set[bytes] = set()

    def serve(self) -> None:
        self._loop.watch(self._control.socket.fileno(), self._on_control)
        self._loop.watch(self._alarm, self._on_child)
        self._control.socket.sendall(bytes([protocol.READY, 0]))
        while True:
            self._loop.turn()

    def _on_control(self) -> None:
        try:
            self._control.fill()
        except (EOFError, OSError):
            # The daemon is gone. With process 1, Linux ends everything in the sandbox.
            os._exit(0)
        self._fds += self._control.take_fds()
        while message := self._control.take():
            if message == protocol.WORKER and self._fds:
                self._fork_worker(self._fds.pop(0))
            elif message[0] == protocol.INTERCEPT and self._fds:
                self._intercept(self._fds.pop(0), *message[1:])
            elif message[0] == protocol.MOUNTED:
                self._mounted.update(message[1])
            elif message[0] == protocol.CULL:
                self._cull(message[1])

    def _intercept(self, daemon: int, bpf: bytes, seccomp_call: int, calls: dict[int, str]) -> None:
        """From here on, this process would wait for itself if it removed or renamed a folder."""
        try:
            from realm.guest import intercept

            listener = intercept.listen(bpf, seccomp_call)
        except (ImportError, OSError):
            os.close(daemon)
            return
        interceptor = intercept.Interceptor(listener, daemon, calls, self._mounted)
        self._loop.watch(listener, interceptor.on_call)

    def _fork_worker(self, fd: int) -> None:
        try:
            pid = os.fork()
        except OSError:
            os.close(fd)
            return
        if pid == 0:
            try:
                os.closerange(3, fd)
                os.closerange(fd + 1, os.sysconf("SC_OPEN_MAX"))
                worker.serve(Channel(_socket.socket(fileno=fd)))
            finally:
                os._exit(1)
        self._workers[pid] = fd
        self._loop.watch(fd, lambda: self._on_hangup(pid), select.POLLRDHUP)

    def _on_hangup(self, pid: int) -> None:
        if pid in self._workers:
            self._loop.forget(self._workers[pid])
            linux.send_signal(pid, _signal.SIGKILL)

    def _on_child(self) -> None:
        os.read(self._alarm, 4096)
        was_closing = bool(self._closing)
        for pid, status in linux.reap()[0]:
            if pid in self._workers and os.WIFSTOPPED(status):
                linux.send_signal(pid, _signal.SIGCONT)
            elif pid in self._workers:
                self._closing.append(fd := self._workers.pop(pid))
                self._loop.forget(fd)
        if self._closing and not was_closing:
            self._kill_at = time.monotonic() + protocol.GRACE
            self._end_strays()

    def _end_strays(self) -> None:
        strays = self._strays()
        if not strays:
            self._warned.clear()
            while self._closing:
                os.close(self._closing.pop())
            return
        if time.monotonic() >= self._kill_at:
            for pid, group in strays.items():
                # The group too: a process that keeps forking outruns a list of pids.
                linux.send_signal(-group if group > 1 else pid, _signal.SIGKILL)
                linux.send_signal(pid, _signal.SIGKILL)
        else:
            for pid in strays.keys() - self._warned:
                linux.send_signal(pid, _signal.SIGTERM)
                linux.send_signal(pid, _signal.SIGCONT)
            self._warned.update(strays)
        self._loop.later(_RESCAN_SECONDS, self._end_strays)

    def _strays(self) -> dict[int, int]:
        """The pid and group of each descendant that has no living worker above it."""
        return self._beneath(1, self._children())

    def _cull(self, at_least: int) -> None:
        children = self._children()
        sizes = {pid: _threads(self._beneath(pid, children)) for pid in self._workers}
        # Strays are being ended already, and if they are the most, the limit is their doing.
        if sizes and max(sizes.values()) >= max(at_least, _threads(self._beneath(1, children))):
            self._on_hangup(max(sizes, key=sizes.__getitem__))

    def _children(self) -> dict[int, list[tuple[int, int]]]:
        children: dict[int, list[tuple[int, int]]] = {}
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            try:
                _, parent, group = linux.stat_fields(pid)[:3]
            except (OSError, ValueError):
                continue
            if pid not in self._workers:
                children.setdefault(int(parent), []).append((pid, int(group)))
        return children

    @staticmethod
    def _beneath(top: int, children: dict[int, list[tuple[int, int]]]) -> dict[int, int]:
        found = children.pop(top, [])
        for pid, _ in found:
            found += children.pop(pid, [])
        return dict(found)


def _threads(pids: dict[int, int]) -> int:
    count = 0
    for pid in pids:
        try:
            count += os.stat(f"/proc/{pid}/task").st_nlink - 2
        except OSError:
            continue
    return count


def main() -> None:
    """Takes the control socket, as a descriptor's number or a path, and maybe a seccomp filter."""
    where = sys.argv[1]
    if where.isdigit():
        control = _socket.socket(fileno=int(where))
    else:
        control = _socket.socket(_socket.AF_UNIX)
        control.connect(where)
    os.set_inheritable(control.fileno(), False)
    # Commands run as the same user; this keeps them from tracing the guest or taking its sockets.
    linux.call("prctl", linux.PR_SET_DUMPABLE, 0, 0, 0, 0)
    for path in sys.argv[2:]:
        with open(path, "rb") as program:
            linux.install_filter(program.read())
    linux.rename_process(b"realm-guest")
    Init(Channel(control)).serve()
