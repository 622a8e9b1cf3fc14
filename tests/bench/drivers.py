"""Times the other drivers beside their own tools. docs/performance.md has the method."""

import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import cbor2
import httpx
from anda_server import serving
from live.tools import PATH, SHELL_TOOLS, TOOLS, agentos_settings, private_gateway, private_podman
from timing import medians, newcomer, report

# Runs `true` in a machine of its own for each line that it reads.
BARE_AGENTOS = """
import { AgentOs } from "@rivet-dev/agentos-core";
import { createInterface } from "node:readline";
const vm = await AgentOs.create({});
for await (const _ of createInterface({ input: process.stdin })) {
  const { pid } = await vm.process.spawn("true", []);
  await vm.process.closeStdin(pid);
  console.log((await vm.process.wait(pid)).exitCode);
}
process.exit(0);
"""


@contextmanager
def session(settings, env=None):
    with newcomer(settings, {"PATH": PATH} | (env or {})) as user, user.connect() as box:
        box.up()
        yield box


def true_in(box, times=1):
    def run():
        for _ in range(times):
            assert box.run(["true"]).exit_code == 0

    return run


def added(what, through_realm, alone):
    figure = f"{through_realm:.1f} ms - {alone:.1f} ms = {through_realm - alone:.1f} ms"
    report(what, figure, "< 5 ms", through_realm - alone < 5)


def libpod():
    with private_podman() as podman, session(podman.settings) as box, session("") as default:
        ours, bwrap = (ms / 10 for ms in medians(60, a=true_in(box, 10), b=true_in(default, 10)))
        figure = f"{ours:.2f} ms / {bwrap:.2f} ms = {ours / bwrap:.2f}"
        report("SDK run on libpod / on bwrap", figure, "<= 1.5", ours / bwrap <= 1.5)

        plain = [
            "--name=plain",
            "--network=none",
            podman.image("shell", SHELL_TOOLS),
            "sleep",
            "99",
        ]
        up, run = medians(
            15,
            up=(box.down, box.up),
            run=(lambda: podman("rm", "-ift0", "plain"), lambda: podman("run", "-d", *plain)),
        )
        figure = f"{up:.0f} ms / {run:.0f} ms = {up / run:.2f}"
        report("up on libpod / podman run -d", figure, "<= 1.5", up / run <= 1.5)
        (execute,) = medians(15, execute=lambda: podman("exec", "plain", "true"))
        report("podman exec", f"{execute:.0f} ms, {execute / ours:.0f} times as long")


def openshell():
    with private_podman() as podman, private_gateway(podman) as gateway:
        settings = 'driver = "openshell"\n' + gateway.settings(podman.image("shell", SHELL_TOOLS))
        with session(settings, gateway.env) as box:
            argv = [gateway.program, "sandbox", "exec", "--name", f"realm-{box.up()['session']}"]
            argv += ["--workdir", "/", "--no-tty", "--", "true"]
            env = podman.env | gateway.env | {"OPENSHELL_TELEMETRY_ENABLED": "false"}

            def alone():
                subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, check=True)

            added("openshell, less its own CLI", *medians(150, a=true_in(box), b=alone))


def agentos():
    jail = (
        "bwrap --unshare-all --die-with-parent --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp"
    )
    argv = [*jail.split(), shutil.which("node"), "--input-type=module", "-e", BARE_AGENTOS]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with (
        session(f'runtime = "agentos"\n{agentos_settings()}') as box,
        subprocess.Popen(
            argv, cwd=TOOLS / "agentos", env={"HOME": "/tmp"}, bufsize=0, **pipes
        ) as bare,
    ):

        def alone():
            bare.stdin.write(b"\n")
            assert bare.stdout.readline() == b"0\n"

        added("agentos, less its own library", *medians(150, a=true_in(box), b=alone))


def anda():
    with serving() as server, httpx.Client(trust_env=False) as client:
        request = {"method": "tool_call", "params": cbor2.dumps([{"name": "add", "args": [1]}])}
        settings = f'bridge = "anda"\n[drivers.anda]\nurl = "{server.url}"\ntools = ["add"]'
        with session(settings) as box:
            times = medians(
                300,
                a=lambda: box.call("anda.call", tool="add", args=[1]),
                b=lambda: client.post(f"{server.url}/default", content=cbor2.dumps(request)),
            )
        added("anda call, less a plain request", *times)


if __name__ == "__main__":
    for benchmark in (libpod, openshell, agentos, anda):
        if benchmark.__name__ in sys.argv[1:] or not sys.argv[1:]:
            benchmark()
