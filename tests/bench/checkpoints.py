"""Times history beside a shadow git repository and restic. docs/performance.md has the method."""

import os
import random
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from timing import medians, newcomer, report
from trees import large_file, many_files, real_tree
from user import User, memory_mb


def ratio(what, ours, theirs, times):
    figure = f"{ours:,.1f} ms; {theirs:,.1f} ms: {theirs / ours:.1f} times"
    report(what, figure, f">= {times:.2g}", theirs / ours >= times)


class Bench:
    def __init__(self, user):
        self.user, self.box = user, user.connect()
        self.git_env = user.env | {"GIT_DIR": f"{user.folder}/shadow", "GIT_WORK_TREE": "."}
        self.new_shadow()
        self.new_restic()

    def new_store(self):
        self.box.down(all=True)
        shutil.rmtree(self.user.state)
        self.box.reap()
        os.sync()

    def new_shadow(self):
        self.git('rm -rf "$GIT_DIR"; git init -q; git config gc.auto 0')
        self.git("git config user.name a; git config user.email a@example.com; sync")

    def new_restic(self):
        shutil.rmtree(self.user.folder / "restic", ignore_errors=True)
        self.restic("init")
        os.sync()

    def restic(self, line="backup .", cwd=None):
        argv = ["restic", "--quiet", "--no-cache", "--repo", self.user.folder / "restic"]
        env = self.user.env | {"RESTIC_PASSWORD": "benchmark"}
        options = {"cwd": cwd or self.user.project, "env": env, "stdout": subprocess.DEVNULL}
        subprocess.run([*argv, *line.split()], check=True, **options)

    def git(self, script="git add -A && git commit -q --allow-empty -m step"):
        subprocess.run(script, shell=True, cwd=self.user.project, env=self.git_env, check=True)

    def first(self):
        self.box.reap()
        ours, git, restic = medians(
            3,
            realm=(self.new_store, self.box.checkpoint),
            git=(self.new_shadow, self.git),
            restic=(self.new_restic, self.restic),
        )
        ratio("first checkpoint; git", ours, git, 3)
        ratio("first checkpoint; restic", ours, restic, 1.5)
        report("the store", f"{self.box.status()['history_bytes'] >> 20} MB")

    def neighbour(self):
        self.new_store()
        (other := self.user.home / "other").mkdir()
        waits, done = [], threading.Event()
        with self.user.connect(other) as neighbour:
            neighbour.run(["true"])

            def bystander():
                while not done.wait(0.02):
                    waits.extend(medians(1, run=lambda: neighbour.run(["true"])))

            (thread := threading.Thread(target=bystander)).start()
            self.box.checkpoint()
            done.set()
            thread.join()
        waits.sort()
        figure = f"{waits[len(waits) // 2]:.1f} ms, at worst {waits[-1]:.0f} ms"
        report("another workspace's command meanwhile", figure)

    def ten_files(self, what="10 changed files; git", times=60):
        files = sorted((self.user.project / "include").glob("*.h"))[:10]

        def edit():
            for file in files:
                file.write_bytes(file.read_bytes() + b"/* more */\n")
            time.sleep(0.05)

        ratio(what, *medians(15, realm=(edit, self.box.checkpoint), git=(edit, self.git)), times)

    def undo(self):
        self.git()
        folder = self.user.project / "include"
        count = sum(len(names) for _, _, names in os.walk(folder))
        self.restic()

        def remove():
            self.box.checkpoint()
            assert self.box.run(["rm", "-r", "include"]).exit_code == 0

        ours, git, restic = medians(
            5,
            realm=(remove, self.box.undo),
            git=(remove, lambda: self.git("git checkout -q .")),
            restic=(remove, lambda: self.restic("restore latest --target . --include /include")),
        )
        assert count == sum(len(names) for _, _, names in os.walk(folder))
        ratio(f"undoing rm -r of {count:,} files; git", ours, git, 2)
        ratio("the same; restic", ours, restic, 2)

    def restart(self):
        def new_daemon():
            self.box.down(all=True)
            self.box.reap()

        times = medians(5, realm=(new_daemon, self.box.checkpoint), git=self.git)
        ratio("unchanged, after a restart; git", *times, 1 / 3)

    def idle_command(self):
        off = User(self.user.folder / "off")
        off.configure("history.enabled = false")
        with off.connect() as plain:
            on, without = medians(
                2000, on=lambda: self.box.run(["true"]), off=lambda: plain.run(["true"])
            )
        off.leave()
        figure = f"{on:.3f} ms - {without:.3f} ms = {on - without:.3f} ms"
        report("a command that changes nothing", figure, "< 0.1 ms", on - without < 0.1)

    def ten_times(self):
        many_files(self.user.project)
        self.box.checkpoint()
        self.git()
        self.ten_files("the same among 300,000; git")

    def few_restored(self):
        names = [f"many/0/{number}/{number}.txt" for number in (0, 100, 200)]
        self.box.checkpoint("clean")

        def spoil():
            assert self.box.run(["truncate", "-s", "9", *names]).exit_code == 0

        times = medians(
            9,
            named=(spoil, lambda: self.box.restore("clean", names)),
            whole=(spoil, lambda: self.box.restore("clean")),
        )
        for what, ms in zip(("by name", "as a whole"), times, strict=True):
            report(f"restoring 3 files among 300,000, {what}", f"{ms:.0f} ms", "<= 50", ms <= 50)

    def moved_folder(self):
        step, undo, after = medians(
            1,
            step=lambda: self.box.run(["mv", "many", "moved"]),
            undo=self.box.undo,
            after=lambda: self.box.run(["test", "-d", "many"]),
        )
        figure = f"{undo / 1000:.1f} s; mv {step / 1000:.1f} s, next command {after / 1000:.1f} s"
        report("undoing mv of 270,000 files", figure, "< 1 s", undo < 1000)

    def long_diff(self):
        files = self.user.project / "values", self.user.home / "before"
        text = ["".join(f"value {random.randrange(120)}\n" for _ in range(150_000)) for _ in "ab"]
        for file in files:
            file.write_text(text[0])
        self.box.write("values", text[1])
        git = f"git diff --no-index {files[1]} values >/dev/null || true"
        times = medians(3, realm=self.box.diff, git=lambda: self.git(git))
        ratio("a diff of 150,000 lines of 120 values; git", *times, 1 / 2)

    def large_file(self):
        self.box.down(all=True)
        self.user.configure('history.include = ["large"]')
        (place := self.user.home / "large").mkdir()
        large_file(place / "large")
        with self.user.connect(place) as box:
            (ms,) = medians(1, realm=box.checkpoint)
            ratio("a 5 GB file; restic", ms, *medians(1, a=lambda: self.restic(cwd=place)), 1.5)
            # Or the step would include making the copy.
            box.up()
            before = box.status()["history_bytes"]
            patch = "echo x | dd of=large seek=999999 conv=notrunc status=none"
            step, undo = medians(1, step=lambda: box.run(patch), undo=box.undo)
            grown = (box.status()["history_bytes"] - before) / (1 << 20)
            figure = f"{step / 1000:.1f} s, {grown:+.1f} MB; {undo / 1000:.1f} s"
            report("changing 2 bytes of it; undoing that", figure)
            peak = memory_mb(box.status()["daemon_pid"])
        report(
            "a 5 GB file",
            f"{ms / 1000:.1f} s, daemon at most {peak:.0f} MB",
            "< 200 MB",
            peak < 200,
        )


PARTS = """
    first neighbour ten_files undo long_diff restart idle_command ten_times few_restored
    moved_folder large_file
"""

if __name__ == "__main__":
    with newcomer() as user:
        real_tree(user.project, 10_000)
        (bench := Bench(user)).box.checkpoint()
        bench.git()
        bench.ten_files("10 changed files among 10,000; git", 25)
    with newcomer() as user:
        count, size = real_tree(user.project)
        report("the tree", f"{count:,} files, {size >> 20} MB")
        bench = Bench(user)
        for name in sys.argv[1:] or PARTS.split():
            getattr(bench, name)()
