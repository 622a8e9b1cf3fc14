"""Times each feature through each interface: in each project, and then on each other driver."""

import itertools
import json
import subprocess
import sys
from contextlib import closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import trees
from interfaces import Mcp, event, spawn
from live.tools import PATH, SHELL_TOOLS, agentos_settings, private_gateway, private_podman
from scaffolding import put
from timing import medians, newcomer
from user import GIT_CONFIG, PROGRAM

INTERFACES = ("host", "SDK", "MCP", "CLI", "hook")
APPEND, STATUS = "echo more >>small", "git status --short"
COMMIT = f"{APPEND}; git commit -qam more"


def features(user, box, mcp, folder, has_git):
    """Each feature's preparation, and how each interface that offers it is used."""
    numbers = itertools.count()

    def cli(*words, data=b""):
        return lambda: spawn(user, PROGRAM, *words, data=data)

    def tool(name, **arguments):
        return lambda: mcp.call(name, **arguments)

    def hook(tool, kind="PreToolUse", **given):
        return cli("hook", "claude-code", data=event(user, tool, kind, **given))

    def run(line):
        assert box.run(line).exit_code == 0

    def through_hook(line):
        output = json.loads(hook("Bash", command=line)())["hookSpecificOutput"]
        spawn(user, "sh", "-c", output["updatedInput"]["command"])

    def command(line):
        argv = ["sh", "-c", line] if " " in line else [line]
        return None, {
            "host": lambda: spawn(user, *argv),
            "SDK": lambda: run(argv),
            "MCP": tool("exec", argv=argv),
            "CLI": cli("run", "--", *argv),
            "hook": lambda: through_hook(line),
        }

    def plain(name, prepare=None, *flags):
        ways = {"SDK": getattr(box, name), "MCP": tool(name), "CLI": cli(name, *flags)}
        return prepare, ways

    def edit():
        put(user.project / "small", f"text {next(numbers)}\n")

    def hooked_write():
        hook("Write", file_path="small", content="new")()
        put(user.project / "small", "new")
        hook("Write", "PostToolUse", file_path="small")()

    def step():
        run(["sh", "-c", APPEND])

    def end_jobs():
        for job in box.ps():
            box.kill(job["id"])

    def disallow():
        box.allow("example.com")
        box.allow("example.com", remove=True)

    git = {"git status": command(STATUS), "git commit": command(COMMIT)} if has_git else {}
    checkpoint = plain("checkpoint", edit)
    checkpoint[1]["hook"] = hook("", "Stop")
    return {
        "run true": command("true"),
        "run, changing a file": command(APPEND),
        **git,
        "read": (
            None,
            {
                "SDK": lambda: box.read("small"),
                "MCP": tool("read", path="small"),
                "CLI": cli("read", "small"),
                "hook": hook("Read", file_path="small"),
            },
        ),
        "write": (
            lambda: (edit(), box.checkpoint()),
            {
                "SDK": lambda: box.write("small", "new"),
                "MCP": tool("write", path="small", content="new"),
                "CLI": cli("write", "small", data=b"new"),
                "hook": hooked_write,
            },
        ),
        "edit": (
            lambda: (edit(), box.checkpoint()),
            {
                "SDK": lambda: box.edit("small", "text", "new"),
                "MCP": tool("edit", path="small", old="text", new="new"),
            },
        ),
        "ls": (
            None,
            {
                "SDK": lambda: box.ls(folder),
                "MCP": tool("list", path=folder),
                "CLI": cli("ls", folder),
            },
        ),
        "status": plain("status"),
        "checkpoint": checkpoint,
        "log": plain("log"),
        "diff": plain("diff", step),
        "undo": plain("undo", step, "--yes"),
        "restore": (
            lambda: (box.checkpoint("mark"), step()),
            {"SDK": lambda: box.restore("mark"), "CLI": cli("restore", "mark", "--yes")},
        ),
        "run --detach": (
            end_jobs,
            {
                "SDK": lambda: box.detach(["sleep", "99"]),
                "MCP": tool("exec", argv=["sleep", "99"], background=True),
                "CLI": cli("run", "--detach", "--", "sleep", "99"),
            },
        ),
        "allow": (
            lambda: (end_jobs(), disallow()),
            {"SDK": lambda: box.allow("example.com"), "CLI": cli("allow", "example.com")},
        ),
        "why": (None, {"SDK": box.why, "CLI": cli("why")}),
        "audit": (None, {"SDK": lambda: list(box.audit()), "CLI": cli("audit")}),
        "--help": (None, {"CLI": cli("--help")}),
        "up": (box.down, {"SDK": box.up, "CLI": cli("up")}),
        "down": (box.up, {"SDK": box.down, "CLI": cli("down")}),
    }


def measure(title, user, folder=".", has_git=True):
    put(user.project / "small", "text\n")
    if has_git:
        put(user.home / ".gitconfig", f"{GIT_CONFIG}[gc]\nauto = 0\n")
        put(user.project / ".env", "A=1\n")
        put(user.project / ".gitignore", ".env\n")
        script = "git init -q && git config gc.auto 0 && git add -A && git commit -qm start"
        subprocess.run(script, shell=True, cwd=user.project, env=user.env, check=True)
    with user.connect() as box, closing(Mcp(user, PROGRAM, "mcp")) as mcp:
        (first,) = medians(1, up=box.up)
        # The first checkpoint goes on after `up`, and would slow the first rows.
        box.checkpoint()
        print(f"\n{title}: the first up takes {first:,.0f} ms")
        print(f"{'ms':<24}" + "".join(f"{name:>10}" for name in INTERFACES))
        for name, (prepare, ways) in features(user, box, mcp, folder, has_git).items():
            turns = {interface: (prepare, way) for interface, way in ways.items()}
            # The first round warms up, and tells how many more there is time for.
            rounds = int(min(31, max(3, 2000 // sum(medians(1, **turns)))))
            times = dict(zip(ways, medians(rounds, **turns), strict=True))
            cells = (f"{times[one]:,.1f}" if one in times else "" for one in INTERFACES)
            print(f"{name:<24}" + "".join(f"{cell:>10}" for cell in cells), flush=True)


def tiny():
    with newcomer() as user:
        measure("a tiny project", user)


def real():
    with newcomer() as user:
        trees.real_tree(user.project)
        measure("30,000 real files", user, "include")


def many():
    with newcomer() as user:
        trees.real_tree(user.project)
        trees.many_files(user.project)
        measure("300,000 files", user, "many")


def wide():
    with newcomer() as user:
        trees.wide_folder(user.project)
        measure("a folder of 100,000 entries", user, "wide")


def large():
    with newcomer('history.include = ["large"]') as user:
        trees.large_file(user.project / "large")
        measure("a 5 GB file", user, has_git=False)


def libpod():
    with private_podman() as podman, newcomer(podman.settings, {"PATH": PATH}) as user:
        measure("libpod", user)


def openshell():
    with private_podman() as podman, private_gateway(podman) as gateway:
        settings = 'driver = "openshell"\n' + gateway.settings(podman.image("shell", SHELL_TOOLS))
        with newcomer(settings, {"PATH": PATH} | gateway.env) as user:
            measure("openshell, on the stand-in gateway", user, has_git=False)


def agentos():
    with newcomer(f'runtime = "agentos"\n{agentos_settings()}') as user:
        measure("agentos", user, has_git=False)


if __name__ == "__main__":
    for part in (tiny, real, many, wide, large, libpod, openshell, agentos):
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
