"""The projects that the benchmarks run in."""

import os
import shutil
from pathlib import Path

FILES = 30_000


def real_tree(target, files=FILES):
    """Headers, libraries and documentation of this machine: files of at most 1 MB."""
    count = size = 0
    for source in ("/usr/include", "/usr/lib/python3", "/usr/share", "/usr/lib"):
        for folder, folders, names in os.walk(source):
            folders[:] = sorted(set(folders) - {"node_modules", "__pycache__"})
            for file in (Path(folder, name) for name in sorted(names)):
                if file.is_file() and os.access(file, os.R_OK) and file.stat().st_size <= 1 << 20:
                    (copy := target / file.relative_to("/usr")).parent.mkdir(
                        parents=True, exist_ok=True
                    )
                    size += shutil.copyfile(file, copy).stat().st_size
                    if (count := count + 1) == files:
                        return count, size
    return count, size


def many_files(target):
    """Nine times as many again, small and generated."""
    for number in range(9 * FILES):
        if not number % 100:
            (folder := target / f"many/{number // 10000}/{number}").mkdir(parents=True)
        (folder / f"{number}.txt").write_text(str(number % 1000))


def wide_folder(target):
    (target / "wide").mkdir()
    for number in range(100_000):
        (target / f"wide/{number}").touch()


def large_file(path):
    with open(path, "wb") as file:
        for _ in range(5 << 10):
            file.write(os.urandom(1 << 16) * 16)
