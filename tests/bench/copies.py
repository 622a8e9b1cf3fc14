"""Times the private copy beside git, the host and the released Realm, which shared the folder."""

import itertools
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import released
from interfaces import spawn
from scaffolding import put
from timing import medians, newcomer, report
from trees import many_files, real_tree
from user import GIT_CONFIG, PROGRAM, SYSTEM_PATH, User

# Inside: saves a number, or waits to see it, and then answers.
OTHER_SIDE = """
import pathlib, sys, time
for line in sys.stdin:
    verb, number = line.split()
    if verb == "save":
        pathlib.Path("out.txt").write_text(number)
    while verb == "see" and pathlib.Path("in.txt").read_text() != number:
        time.sleep(0.001)
    print(number, flush=True)
"""
# Each Realm needs its own SDK. For a count and a script, this prints the mean milliseconds.
SDK_CLIENT = """
import sys, time, realm
with realm.connect(".") as box:
    for line in sys.stdin:
        count, script = line.strip().split(" ", 1)
        argv = ["sh", "-c", script] if " " in script else [script]
        start = time.perf_counter()
        for _ in range(int(count)):
            assert box.run(argv).exit_code == 0
        print((time.perf_counter() - start) * 1000 / int(count), flush=True)
"""
TEN_FILES = "for n in 0 1 2 3 4 5 6 7 8 9; do echo more >>ten/$n; done"
SUITE = "python -m pytest -q tests/audit tests/history/test_undo.py tests/workspace"


def commit_all(user):
    put(user.home / ".gitconfig", f"{GIT_CONFIG}[gc]\nauto = 0\n")
    # The pause and the refresh leave no entry so recent that git would have to read its file again.
    script = "git init -q && git add -A && git commit -qm start && sleep 1 && git status && sync"
    spawn(user, "sh", "-c", script)


def ratio(what, ours, theirs, at_most):
    figure = f"{ours:,.1f} ms / {theirs:,.1f} ms = {ours / theirs:.2f}"
    report(what, figure, f"<= {at_most}", ours / theirs <= at_most)


def inside_and_out(what, rounds, user, box, script):
    def inside():
        done = box.run(["sh", "-c", script])
        assert done.exit_code == 0, done

    turns = {"inside": inside, "host": lambda: spawn(user, "sh", "-c", script)}
    # The first round fills each side's caches.
    medians(1, **turns)
    ratio(f"{what} inside / on the host", *medians(rounds, **turns), 1.15)


def first_command(user, box):
    def quiet():
        """Stops the first checkpoint too, which goes on after the command."""
        box.down(all=True)
        shutil.rmtree(user.state, ignore_errors=True)
        shutil.rmtree(user.home / "worktree", ignore_errors=True)
        spawn(user, "sh", "-c", "git worktree prune && sync")
        box.reap()

    add = ["git", "worktree", "add", "--quiet", "--detach", user.home / "worktree"]
    times = medians(
        5,
        realm=(quiet, lambda: spawn(user, PROGRAM, "run", "--", "true")),
        git=(quiet, lambda: spawn(user, *add)),
    )
    ratio("the first command / git worktree add", *times, 1)
    quiet()


def after_down(user, box):
    times = medians(
        9,
        realm=(box.down, lambda: spawn(user, PROGRAM, "run", "--", "true")),
        git=lambda: spawn(user, "git", "status"),
    )
    ratio("the same after realm down / git status", *times, 3)


def live(user, box):
    numbers, there = itertools.count(), user.project / "out.txt"
    here = put(user.project / "in.txt")
    put(there)
    job = box.detach(["sleep", "600"])
    other = user.start("run", "--", "python3", "-c", OTHER_SIDE, stdin=subprocess.PIPE, bufsize=0)

    def ask(verb, number):
        other.stdin.write(f"{verb} {number}\n".encode())
        assert int(other.stdout.readline()) == number

    def inward():
        here.write_text(str(number := next(numbers)))
        ask("see", number)

    def outward():
        ask("save", number := next(numbers))
        while there.read_text() != str(number):
            time.sleep(0.001)

    def pause():
        """Uneven, so that the saves do not fall into step with the sync's timer."""
        time.sleep(random.uniform(0.1, 0.2))

    inward()
    times = medians(41, inward=(pause, inward), outward=(pause, outward))
    for where, ms in zip(("the sandbox", "the folder"), times, strict=True):
        report(f"a saved file reaches {where}", f"{ms:.0f} ms", "<= 100", ms <= 100)
    other.communicate()
    box.kill(job["id"])


def project():
    with newcomer() as user, user.connect() as box:
        count, size = real_tree(user.project)
        report("the tree", f"{count:,} files, {size >> 20} MB")
        commit_all(user)
        first_command(user, box)
        box.up()
        box.checkpoint()
        after_down(user, box)
        inside_and_out("git status", 21, user, box, "git status")
        live(user, box)


def suite():
    """A part of the released Realm's own tests, since those never change."""
    with newcomer(env={"PATH": f"{Path(sys.executable).parent}:{SYSTEM_PATH}"}) as user:
        spawn(user, "tar", "-x", data=released.from_git("archive", released.COMMIT))
        commit_all(user)
        with user.connect() as box:
            inside_and_out("a test suite", 5, user, box, SUITE)


@contextmanager
def sdk_of(user, python):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    argv = [python, "-I", "-c", SDK_CLIENT]
    with subprocess.Popen(argv, cwd=user.project, env=user.env, **pipes) as client:

        def timed(count, script):
            print(count, script, file=client.stdin, flush=True)
            return float(client.stdout.readline())

        yield timed


def in_turns(what, clients, count, script, allowance):
    rounds = [[timed(count, script) for timed in clients] for _ in range(61)]
    now, before = map(statistics.median, zip(*rounds, strict=True))
    figure = f"{now:.2f} ms - {before:.2f} ms = {now - before:+.2f} ms"
    report(f"{what}, less the release", figure, f"<= {allowance} ms", now - before <= allowance)


def warm():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "code").mkdir()
        earlier = User(folder, released.install(folder / "code"))
        stack.callback(earlier.leave)
        users = stack.enter_context(newcomer()), earlier
        pythons = sys.executable, earlier.program[0]
        clients = list(map(stack.enter_context, map(sdk_of, users, pythons, strict=True)))

        def grow(tree):
            for user in users:
                spawn(user, *user.program, "down")
                tree(user.project)
                for number in range(10):
                    put(user.project / f"ten/{number}", "text\n")
                spawn(user, *user.program, "up")
                spawn(user, *user.program, "checkpoint")
            spawn(earlier, "sync")

        grow(real_tree)
        in_turns("no change", clients, 30, "true", 0)
        in_turns("10 files changed", clients, 1, TEN_FILES, 2)
        grow(many_files)
        in_turns("no change in 300,000", clients, 30, "true", 0)


if __name__ == "__main__":
    for part in (project, suite, warm):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
