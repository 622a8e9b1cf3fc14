"""Many sessions, many commands at once, and many in a row."""

import os
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from scaffolding import put
from timing import medians, newcomer, report
from user import memory_mb


def tree_mb(pid):
    """Proportional memory of a process and all beneath it, so that shared pages count once."""
    total = 0
    with suppress(OSError):
        total = (
            int(Path(f"/proc/{pid}/smaps_rollup").read_text().partition("Pss:")[2].split()[0])
            / 1024
        )
        for file in Path(f"/proc/{pid}/task").glob("*/children"):
            total += sum(map(tree_mb, file.read_text().split()))
    return total


def sessions(user, box, daemon):
    before = tree_mb(daemon)
    folders = [put(user.home / f"many/{number}/file", "x").parent for number in range(100)]

    def use(folder):
        with user.connect(folder) as one:
            assert one.run(["cat", "file"]).stdout == b"x"

    with ThreadPoolExecutor(100) as pool:
        (took,) = medians(1, start=lambda: list(pool.map(use, folders)))
    time.sleep(6)
    each = (tree_mb(daemon) - before) / 100
    report(
        "100 sessions, started at once",
        f"{took / 1000:.1f} s; {each:.1f} MB each",
        "< 15 MB",
        each < 15,
    )
    (stop,) = medians(1, stop=lambda: box.call("down_all"))
    report("stopping them", f"{stop / 1000:.1f} s")


def at_once(user, box, daemon):
    with ThreadPoolExecutor(200) as pool:
        start = time.perf_counter()
        assert {one.exit_code for one in pool.map(box.run, [["sleep", "2"]] * 200)} == {0}
    report("200 commands of `sleep 2` at once", f"{time.perf_counter() - start:.2f} s")


def in_a_row(user, box, daemon):
    marks = []
    for _ in range(10):
        times = [medians(1, run=lambda: box.run(["true"]))[0] for _ in range(10_000)]
        descriptors = len(os.listdir(f"/proc/{daemon}/fd"))
        marks.append((statistics.median(times), memory_mb(daemon, "VmRSS"), descriptors))
    for what, mark in (
        ("the first 10,000 commands", marks[0]),
        ("the last 10,000 of 100,000", marks[-1]),
    ):
        report(what, "{:.2f} ms, {:.0f} MB, {} descriptors".format(*mark))
    assert box.audit_verify()["ok"]


if __name__ == "__main__":
    for measure in (sessions, at_once, in_a_row):
        if measure.__name__ in sys.argv[1:] or not sys.argv[1:]:
            with newcomer() as user, user.connect() as box:
                measure(user, box, box.up()["daemon_pid"])
