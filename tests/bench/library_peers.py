"""Runs `true` in the peers that are Python libraries, which have no build for Python 3.15.

Each line of input has a peer's name and a count, and gets one line back.
"""

import os
import subprocess
import sys

import nono_py
import sandlock

SYSTEM = [path for path in ("/usr", "/lib", "/lib64", "/bin", "/etc") if os.path.exists(path)]


def main():
    capabilities = nono_py.CapabilitySet()
    for path in SYSTEM:
        capabilities.allow_path(path, nono_py.AccessMode.READ)
    capabilities.allow_path(project := os.getcwd(), nono_py.AccessMode.READ_WRITE)
    capabilities.block_network()
    lock = sandlock.Sandbox(fs_readable=SYSTEM, fs_writable=[project])
    pipes = {"capture_output": True, "stdin": subprocess.DEVNULL}
    peers = {
        "bare": lambda: subprocess.run(["/bin/true"], **pipes).returncode,
        "nono": lambda: nono_py.sandboxed_exec(capabilities, ["/bin/true"], cwd=project).exit_code,
        "sandlock": lambda: not lock.run(["/bin/true"]).success,
    }
    for name, count in map(str.split, sys.stdin):
        print(sum(bool(peers[name]()) for _ in range(int(count))), flush=True)


if __name__ == "__main__":
    main()
