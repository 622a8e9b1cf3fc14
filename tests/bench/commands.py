"""Times the CLI's other commands, in a small project and beside a folder of 100,000 entries."""

import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from scaffolding import put
from timing import medians, report
from user import PROGRAM, User

LINES = ("--help", "status", "log", "diff", "undo --yes", "read small", "ls", "why", "audit")


def measure(user, box, size):
    def command(line):
        argv = [PROGRAM, *line.split()]
        return lambda: subprocess.run(
            argv, cwd=user.project, env=user.env, capture_output=True, check=True
        )

    def step():
        box.run("echo more >>small")

    contestants = {line: (step, command(line)) for line in LINES}
    for line, ms in zip(LINES, medians(11, **contestants), strict=True):
        report(f"realm {line}, {size}", f"{ms:.0f} ms", "< 100", ms < 100)
    idle, change = medians(100, idle=lambda: box.run(["true"]), change=step)
    report(f"SDK true; a command that writes, {size}", f"{idle:.2f} ms; {change:.2f} ms")


def main():
    with tempfile.TemporaryDirectory() as folder:
        user = User(Path(folder))
        try:
            with user.connect() as box:
                put(user.project / "small", "text\n")
                put(user.project / ".env", "A=1\n")
                user.outside("git init -q")
                measure(user, box, "tiny")
                box.down()
                (wide := user.project / "wide").mkdir()
                for number in range(100_000):
                    (wide / str(number)).touch()
                first, again = (medians(1, up=(box.down, box.up))[0] for _ in range(2))
                report("up with 100,000 entries: first; again", f"{first:,.0f} ms; {again:,.0f} ms")
                measure(user, box, "wide")
                report(
                    "SDK ls of that folder", f"{medians(5, ls=lambda: box.ls('wide'))[0]:.0f} ms"
                )
        finally:
            user.leave()


if __name__ == "__main__":
    main()
