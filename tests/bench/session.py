"""Times Realm beside its baselines, in one run. docs/performance.md has the method."""

import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from scaffolding import put
from timing import medians, newcomer, report
from user import PROGRAM, memory_mb

FRESH_BWRAP = "bwrap --unshare-all --ro-bind / / --dev /dev --proc /proc true".split()
GIGABYTE = ["head", "-c", "1000000000", "/dev/zero"]
FILE_WORK = "cp -r ../tree copy && grep -rc zzz copy >/dev/null; tar cf - copy | wc -c; rm -r copy"


class Bench:
    def __init__(self, user):
        self.user = user
        self.box = user.connect()

    def spawn(self, *argv, cwd=None):
        cwd, null = cwd or self.user.project, subprocess.DEVNULL
        subprocess.run(argv, cwd=cwd, env=self.user.env, stdin=null, stdout=null, check=True)

    def run(self, *argv, **options):
        assert self.box.run(argv, **options).exit_code == 0

    def warm(self):
        self.run("true")

        def ten(action):
            return lambda: [action() for _ in range(10)]

        # In tens: a namespace's teardown goes on after bubblewrap exits, and would slow the next.
        sdk, bare, fresh = (
            total / 10
            for total in medians(
                60,
                sdk=(lambda: time.sleep(0.05), ten(lambda: self.run("true"))),
                bare=ten(lambda: self.spawn("true")),
                fresh=ten(lambda: self.spawn(*FRESH_BWRAP)),
            )
        )
        figure = f"{sdk:.2f} ms / {fresh:.2f} ms = {sdk / fresh:.2f}"
        report("SDK run / fresh bwrap", figure, "<= 0.33", sdk / fresh <= 1 / 3)
        report("a bare spawn", f"{bare:.2f} ms")
        cli, python = medians(
            100,
            cli=lambda: self.spawn(PROGRAM, "run", "--", "true"),
            python=lambda: self.spawn(sys.executable, "-c", "pass"),
        )
        figure = f"{cli:.1f} ms / {python:.1f} ms = {cli / python:.2f}"
        report("realm run / python -c pass", figure, "<= 2.5", cli / python <= 2.5)

    def starts(self):
        folders = []

        def new_workspace():
            if folders:
                self.spawn(PROGRAM, "down", cwd=folders[-1])
            folders.append(Path(tempfile.mkdtemp(dir=self.user.home)))
            for number in range(200):
                put(folders[-1] / f"d{number % 10}/f{number}.py", f"value = {number}\n" * 50)

        def no_daemon():
            new_workspace()
            self.spawn(PROGRAM, "down", "--all")

        def first_command():
            self.spawn(PROGRAM, "run", "--", "true", cwd=folders[-1])

        (new,) = medians(15, new=(new_workspace, first_command))
        report("a new workspace, daemon running", f"{new:.0f} ms", "<= 100", new <= 100)
        (cold,) = medians(9, cold=(no_daemon, first_command))
        report("a new workspace, no daemon yet", f"{cold:.0f} ms", "<= 400", cold <= 400)
        self.spawn(PROGRAM, "down", "--all")
        (status,) = medians(15, status=lambda: self.spawn(PROGRAM, "status"))
        report("realm status, no daemon", f"{status:.0f} ms", "< 100", status < 100)

    def policy(self):
        self.box.write("small", data := b"x" * 2000)
        spare = self.user.home / "spare"

        def synced():
            with open(spare, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())

        numbers = itertools.count()
        read, write, fsync = medians(
            300,
            read=lambda: self.box.read("small"),
            write=lambda: self.box.write("small", b"%d" % next(numbers) + data),
            fsync=synced,
        )
        report("SDK read of a small file", f"{read:.2f} ms", "< 1", read < 1)
        figure = f"{write:.2f} ms - {fsync:.2f} ms = {write - fsync:.2f} ms"
        report("SDK write, less a plain write with fsync", figure, "< 1", write - fsync < 1)

        def start_among(suffix):
            folder = Path(tempfile.mkdtemp(dir=self.user.home))
            for number in range(10_000):
                put(folder / f"d{number % 100}/{number}.{suffix}", f"value {number}")
            self.spawn("git", "init", "-q", cwd=folder)
            return (
                lambda: self.spawn(PROGRAM, "down", cwd=folder),
                lambda: self.spawn(PROGRAM, "run", "--", "true", cwd=folder),
            )

        plain, secret = medians(5, plain=start_among("txt"), secret=start_among("key"))
        self.spawn(PROGRAM, "down", "--all")
        figure = f"{secret:.0f} ms - {plain:.0f} ms = {secret - plain:.0f} ms"
        report("what 10,000 secrets add to a start", figure, "< 500", secret - plain < 500)

    def throughput(self):
        def through_pipe(*prefix):
            return lambda: self.spawn("sh", "-c", '"$@" | cat', "sh", *prefix, *GIGABYTE)

        host, cli, sdk = (
            1e6 / ms
            for ms in medians(
                5,
                host=through_pipe(),
                cli=through_pipe(PROGRAM, "run", "--"),
                sdk=lambda: self.run(*GIGABYTE, on_stdout=len),
            )
        )
        figure = f"{cli:,.0f} MB/s (on the host {host:,.0f})"
        report("1 GB from realm run into a pipe", figure, ">= 1,000", cli >= 1000)
        report("1 GB to an SDK callback", f"{sdk:,.0f} MB/s", ">= 1,000", sdk >= 1000)
        client = self.user.start("run", "--", *GIGABYTE)
        for _ in range(950):
            client.stdout.read(1 << 20)
        report("the client's peak memory meanwhile", f"{memory_mb(client.pid):.0f} MB")
        client.kill()

    def files(self):
        library = Path(os.__file__).parent
        ignored = shutil.ignore_patterns("site-packages", "*.a", "__pycache__")
        shutil.copytree(library, self.user.project / "tree", ignore=ignored, symlinks=True)
        (place := self.user.project / "work").mkdir()
        self.run("true")
        self.box.checkpoint()
        host, inside = medians(
            15,
            host=lambda: self.spawn("sh", "-c", FILE_WORK, cwd=place),
            inside=lambda: self.run("sh", "-c", FILE_WORK, cwd=place),
        )
        figure = f"{inside:.0f} ms / {host:.0f} ms = {inside / host:.2f}"
        report("file work inside / on the host", figure, "<= 1.10", inside / host <= 1.1)

    def idle(self):
        daemon = self.box.up()["daemon_pid"]

        def cpu_ms():
            return int(Path(f"/proc/{daemon}/schedstat").read_text().split()[0]) / 1e6

        before = cpu_ms()
        time.sleep(20)
        used, memory = (cpu_ms() - before) / 200, memory_mb(daemon, "VmRSS")
        report(
            "idle daemon, one session", f"{memory:.0f} MB, {used:.3f}% CPU", "< 60 MB", memory < 60
        )


if __name__ == "__main__":
    with newcomer() as user:
        bench = Bench(user)
        for name in sys.argv[1:] or ("warm", "starts", "policy", "throughput", "files", "idle"):
            getattr(bench, name)()
