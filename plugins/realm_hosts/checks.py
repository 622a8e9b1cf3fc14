"""The doctor's check: would each host that Realm is installed in run its commands inside?"""

import os
from collections.abc import Iterator

import trio

from realm.kernel.errors import RealmError
from realm.ports import Examination, Finding
from realm_hosts import receipts
from realm_hosts.documents import Document, Edit
from realm_hosts.hook import program, quoted
from realm_hosts.host import APPROVE_TOOLS, Obstacle, Target
from realm_hosts.hosts import HOSTS
from realm_hosts.installs import UNPLACED_FIX, Install, Installs


async def installs(examination: Examination) -> Finding:
    env = examination.variables
    home = env.get("HOME") or os.path.expanduser("~")
    made = Installs(examination.state_folder / receipts.FOLDER, examination.context.env["PATH"])
    here = Target(examination.workspace, home, env, program())
    return await trio.to_thread.run_sync(judge, made, here, abandon_on_cancel=True)


def judge(installs: Installs, here: Target) -> Finding:
    """A line for each install. Only one that counts in this workspace can fail the check."""
    lines, fixes, has_failed = [], [], False
    for install in (made := installs.made(here)):
        is_here = install.target.workspace == here.workspace
        found = list(_obstacles(install, installs.search_path if is_here else None))
        found = [one for one in found if not one.is_partial][:1] or found
        lines += [f"{install}: {one.reason}" for one in found]
        fixes += [one.fix for one in found]
        has_failed |= is_here and not all(one.is_partial for one in found)
        if not found:
            elsewhere = "in place; for the full check, run `realm doctor` there"
            lines.append(
                f"{install}: {'its commands run in the sandbox' if is_here else elsewhere}"
            )
    for file in installs.unplaced(made):
        lines.append(f"{file} is for an install that Realm cannot find")
        fixes.append(UNPLACED_FIX)
    if not lines:
        return Finding("skip", "`realm install` has changed no agent's settings")
    detail, fix = "\n".join(lines), "\n".join(dict.fromkeys(fixes))
    return Finding("fail" if has_failed else "warn" if fix else "pass", detail, fix or None)


def _obstacles(install: Install, search_path: str | None) -> Iterator[Obstacle]:
    host, target = HOSTS[install.host], install.target
    command = "realm" if host.is_global else f"realm -C {quoted(target.workspace)}"
    installing = f"{command} install {install.host}"
    again = f"run `{installing}`"
    if not os.path.isdir(target.workspace):
        fix = f"run `{command} uninstall {install.host}`, and install again if it has moved"
        yield Obstacle("that folder is gone", fix)
        return
    if not os.access(target.program, os.X_OK):
        yield Obstacle(f"it calls {target.program}, which is gone", again)
    try:
        yield from _changes(install, again)
        yield from host.obstacles(target)
        for question in host.questions(target):
            if question.name == APPROVE_TOOLS and not question.is_settled:
                reason = "it asks before each command, so without a terminal it runs none"
                yield Obstacle(reason, f"run `{installing} --{question.name}`", is_partial=True)
        if search_path:
            yield from host.objections(target, search_path)
    except RealmError as error:
        yield Obstacle(error.reason, error.fix)
    except OSError as error:
        yield Obstacle(f"cannot read {error.filename}: {error.strerror}", "make it readable")


def _changes(install: Install, again: str) -> Iterator[Obstacle]:
    """Whether the host's files still hold what an install puts there."""
    target = install.target
    files = HOSTS[install.host].files(target)
    is_earlier = not all(one.get("origin") for one in install.receipts.values())
    for path in install.receipts if is_earlier else files:
        document = Document(path, target.contents(path))
        if is_earlier:
            undos = install.receipts[path]["undos"]
            edits = [Edit(one["kind"], tuple(one["key"]), one["value"]) for one in undos]
        else:
            edits = files[path](document.values)
        if missing := [".".join(edit.key) for edit in edits if not document.holds(edit)]:
            yield Obstacle(f"{path} lacks Realm's {', '.join(missing)}", again)
    if is_earlier:
        yield Obstacle("an earlier Realm made this install, which lacks some settings", again, True)
