"""What `true` costs in Realm and in each peer, in one pass. Draws REALM_BENCH_CHART, if set."""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from subprocess import DEVNULL, PIPE

sys.path.insert(0, str(Path(__file__).parents[1]))

from live.tools import SHELL_TOOLS, TOOLS, private_podman
from timing import medians, peer, report
from user import PROGRAM, User

FRESH_BWRAP = "bwrap --unshare-all --ro-bind / / --dev /dev --proc /proc true".split()
BATCH = 30


def libraries(user, box):
    """Each runs a batch, and gives how many failed."""
    pipes = {"capture_output": True, "env": user.env, "cwd": user.project, "stdin": DEVNULL}
    argv = [TOOLS / "peers/bin/python", Path(__file__).with_name("library_peers.py")]
    other = subprocess.Popen(argv, stdin=PIPE, stdout=PIPE, env=user.env, cwd=user.project)

    def here(action):
        return lambda: sum(action() for _ in range(BATCH))

    def there(name):
        os.write(other.stdin.fileno(), f"{name} {BATCH}\n".encode())
        return int(other.stdout.readline())

    return {
        "no sandbox": here(lambda: subprocess.run(["/bin/true"], **pipes).returncode),
        "no sandbox, theirs": lambda: there("bare"),
        "Realm SDK": here(lambda: box.run(["/bin/true"]).exit_code),
        "nono-py SDK": lambda: there("nono"),
        "sandlock SDK": lambda: there("sandlock"),
        "fresh bubblewrap": here(lambda: subprocess.run(FRESH_BWRAP, **pipes).returncode),
    }


def programs(user):
    rules = {
        "network": {"allowedDomains": [], "deniedDomains": []},
        "filesystem": {"denyRead": [], "allowWrite": ["."], "denyWrite": []},
    }
    (settings := user.home / "srt.json").write_text(json.dumps(rules))
    lines = {
        "realm run": [PROGRAM, "run", "--"],
        "codex sandbox": [peer("codex"), "sandbox", "--"],
        "srt": [peer("srt"), "--settings", settings, "--"],
    }
    pipes = {
        "capture_output": True,
        "env": user.env,
        "cwd": user.project,
        "stdin": DEVNULL,
    }
    return {
        name: lambda argv=argv: subprocess.run([*argv, "true"], **pipes).returncode
        for name, argv in lines.items()
        if argv[0]
    }


def timed(rounds, batch, contestants):
    """In batches, after a pause: a namespace's teardown goes on after its process exits."""

    def checked(action):
        assert not action()

    turns = {
        name: (lambda: time.sleep(0.05), lambda one=one: checked(one))
        for name, one in contestants.items()
    }
    return {name: ms / batch for name, ms in zip(turns, medians(rounds, **turns), strict=True)}


def chart(times):
    rows = []
    for index, (name, ms) in enumerate(sorted(times.items(), key=lambda one: one[1])):
        y, width = 46 + 26 * index, 140 * math.log10(ms / 0.1)
        colour = "#1a7f5a" if "realm" in name.lower() else "#8c959f"
        rows += [
            f'<text x="140" y="{y + 14}" text-anchor="end">{name}</text>',
            f'<rect x="150" y="{y}" width="{width:.0f}" height="18" fill="{colour}"/>',
            f'<text x="{156 + width:.0f}" y="{y + 14}">{ms:.3g} ms</text>',
        ]
    size = f'width="740" height="{56 + 26 * len(times)}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} style="font: 14px sans-serif">',
            f'<rect {size} fill="white"/>',
            '<text x="150" y="26">Time to run true (log scale, from 0.1 ms)</text>',
            *rows,
            "</svg>\n",
        ]
    )


def main():
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        user = User(Path(folder))
        try:
            with user.connect() as box:
                box.up()
                times = timed(30, BATCH, libraries(user, box))
            slow = programs(user)
            if (TOOLS / "conda/bin/podman").exists():
                with private_podman() as podman:
                    image = podman.image("shell", SHELL_TOOLS)
                    podman("run", "-d", "--name=plain", "--network=none", image, "sleep", "999")
                    times |= timed(
                        15, 1, slow | {"podman exec": lambda: podman("exec", "plain", "true")}
                    )
            else:
                times |= timed(15, 1, slow)
        finally:
            user.leave()
    for name, ms in times.items():
        report(name, f"{ms:.2f} ms")
    ours = times["Realm SDK"] - times["no sandbox"]
    theirs = times["nono-py SDK"] - times.pop("no sandbox, theirs")
    report(
        "added by Realm / by nono-py",
        f"{ours:.2f} ms / {theirs:.2f} ms",
        "<= 0.5",
        ours <= theirs / 2,
    )
    if path := os.environ.get("REALM_BENCH_CHART"):
        Path(path).write_text(chart(times))


if __name__ == "__main__":
    main()
