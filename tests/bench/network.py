"""Times the relay beside a direct connection, and beside srt if it is installed."""

import json
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import servers
from timing import medians, peer, report
from user import PROGRAM, User, memory_mb

MEGABYTES = 2000


def serve(sock):
    size = MEGABYTES if b"/large" in sock.recv(4096) else 0
    sock.sendall(
        b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: %d\r\n\r\n" % (size << 20)
    )
    for _ in range(size):
        sock.sendall(BLOCK)
    sock.shutdown(socket.SHUT_WR)


BLOCK = bytes(1 << 20)


def measure(user, port):
    user.configure('[network.hosts]\n"files.test" = "127.0.0.1"')
    user.realm("allow", f"files.test:{port}", f"localhost:{port}")
    ways = {"direct": ([], "127.0.0.1", []), "Realm": ([PROGRAM, "run", "--"], "files.test", [])}
    if srt := peer("srt"):
        rules = {
            "network": {"allowedDomains": ["127.0.0.1"], "deniedDomains": []},
            "filesystem": {"denyRead": [], "allowWrite": ["."], "denyWrite": []},
        }
        (settings := user.home / "srt.json").write_text(json.dumps(rules))
        ways["srt"] = ([srt, "--settings", str(settings), "--"], "127.0.0.1", ["--noproxy", ""])

    def curl(way, path, variable):
        prefix, host, options = ways[way]
        argv = [
            "curl",
            "-sSf",
            *options,
            "-w",
            f"%{{stderr}}%{{{variable}}} ",
            f"http://{host}:{port}{path}",
        ]
        done = subprocess.run(
            [*prefix, *argv], cwd=user.project, env=user.env, stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True,
        )  # fmt: skip
        return list(map(float, done.stderr.split()))

    def download(way):
        prefix, host, options = ways[way]
        argv = ["curl", "-sSf", *options, "-o", "/dev/null", "-w", "%{speed_download}"]
        said = subprocess.check_output(
            [*prefix, *argv, f"http://{host}:{port}/large"], cwd=user.project, env=user.env
        )
        return float(said) / 1e6

    times, speeds = ({way: [] for way in ways} for _ in range(2))
    for _ in range(5):
        for way in ways:
            times[way] += curl(way, "/[1-100]", "time_total")
            speeds[way].append(download(way))
    direct = statistics.median(times["direct"]) * 1000
    for way in ways:
        added, speed = statistics.median(times[way]) * 1000 - direct, statistics.median(speeds[way])
        ours = way == "Realm"
        figure = f"{direct:.2f} ms" if way == "direct" else f"adds {added:.2f} ms"
        report(f"a new connection, {way}", figure, *(["< 1", added < 1] if ours else []))
        report(
            f"a download, {way}",
            f"{speed:,.0f} MB/s",
            *([">= 1,000", speed >= 1000] if ours else []),
        )

    with user.connect() as box:
        daemon = box.status()["daemon_pid"]
        before = memory_mb(daemon, "VmRSS")
        (idle,) = medians(200, idle=lambda: box.run(["true"]))
        (thread := threading.Thread(target=download, args=["Realm"])).start()
        (busy,) = medians(200, busy=lambda: box.run(["true"]))
        thread.join()
        report("a command, idle and during a download", f"{idle:.2f} ms; {busy:.2f} ms")
        report(
            "the daemon's memory, before and after",
            f"{before:.0f} MB; {memory_mb(daemon, 'VmRSS'):.0f} MB",
        )


def main():
    with tempfile.TemporaryDirectory() as folder, servers.raw(serve) as port:
        user = User(Path(folder))
        try:
            measure(user, port)
        finally:
            user.leave()


if __name__ == "__main__":
    main()
