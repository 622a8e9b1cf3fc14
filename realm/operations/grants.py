"""The operations by which the user widens or narrows a workspace's policy."""

import glob
import os
from collections.abc import Collection, Iterable
from functools import partial
from typing import Annotated, cast

from pydantic import Field

from realm.folders import unaliased, within
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.network.egress import PORT_IN_USE, in_use
from realm.operations.call import Call
from realm.operations.parameters import PathsParams
from realm.policy import hosts, patterns
from realm.policy.redaction import redacted
from realm.ports import Model, operation
from realm.protocol import results
from realm.sandbox.resolution import ResolvedPolicy
from realm.settings import editing
from realm.settings import trust as trusting
from realm.settings.model import Variable, ports_of
from realm.text import abbreviate


class TrustParams(Model):
    dry_run: bool = False
    expect: str | None = None


class ExposeParams(PathsParams):
    remove: bool = False


class AllowParams(Model):
    hosts: Annotated[list[str], Field(min_length=1)]
    private: bool = False
    remove: bool = False


class VariablesParams(Model):
    names: Annotated[list[Variable], Field(min_length=1)]
    remove: bool = False


class ForwardParams(Model):
    port: Annotated[int, Field(ge=1, le=0xFFFF)]
    #: 0 is any that is free.
    host_port: Annotated[int, Field(ge=0, le=0xFFFF)]
    remove: bool = False


async def _apply(call: Call) -> ResolvedPolicy:
    """Put the settings in force as they are now."""
    policy = await call.workspace.policy_for(call.client)
    await call.workspace.network.use(policy, call.client.env)
    return policy


def _entry(given: str) -> str:
    try:
        return hosts.normalize(given)
    except ValueError as error:
        # What comes before an @ may be a password.
        shown = redacted(given.rpartition("@")[2])
        raise RealmError(errors.SCHEMA_INVALID, f"cannot allow {shown!r}", str(error)) from None


def _require_no_loop(allowed: Collection[hosts.Endpoint], ports: Iterable[int]) -> None:
    for port in ports:
        if (hosts.LOCALHOST, port) in allowed:
            reason = f"port {port} would lead both into the sandbox and out of it"
            raise RealmError(
                PORT_IN_USE, reason, "remove the one with --remove, or use another port"
            )


@operation(mutation=None)
async def allow(call: Call, params: AllowParams) -> results.Allowed:
    entries, workspace = list(dict.fromkeys(map(_entry, params.hosts))), call.workspace
    if not params.remove:
        forwarded = (one["port"] for one in workspace.network.forwards.listed())
        _require_no_loop(hosts.endpoints(entries), forwarded)
    lists = ["allow", "private"] if params.remove else ["private" if params.private else "allow"]
    amend = partial(editing.amend, call.client.folders, workspace.path, "network", lists)
    changed = amend(entries, params.remove)
    policy = await _apply(call)
    if not params.remove and (clashes := hosts.endpoints(changed) & set(workspace.network.clashes)):
        amend(changed, True)
        await _apply(call)
        raise in_use(min(clashes))
    still = hosts.endpoints(entries) & policy.network.allowed if params.remove else ()
    notices = [
        f"{one} is still allowed by another entry: see `realm config`" for one in sorted(still)
    ]
    listed = policy.settings.network
    return {"entries": entries, "allowed": [*listed.allow, *listed.private], "notices": notices}


@operation(mutation="command", step="none", gated_if=lambda params: not params.remove)
async def forward(call: Call, params: ForwardParams) -> results.Forwarded:
    forwards, host_port = call.workspace.network.forwards, params.host_port
    amend = partial(editing.amend, call.client.folders, call.workspace.path, "network", ["forward"])
    if params.remove:
        listed = (await call.workspace.policy_for(call.client)).settings.network.forward
        # `forward 0:3000` is taken back by the one number that the user knows.
        is_a_hosts = host_port in dict(map(ports_of, listed))
        position = int(host_port in (0, params.port) and not is_a_hosts)
        named = [one for one in listed if ports_of(one)[position] == (host_port or params.port)]
        if not named:
            reason = f"port {host_port or params.port} is not forwarded"
            raise RealmError(errors.SCHEMA_INVALID, reason, "`realm status` lists those that are")
        amend(named[:1], True)
        host_port = ports_of(named[0])[0]
    else:
        policy = call.policy
        if not forwards.network:
            reason = f"the {policy.settings.driver} driver cannot forward a port"
            raise RealmError(errors.CAPABILITY_MISSING, reason, "use bwrap or libpod")
        _require_no_loop(policy.network.allowed, [params.port])
        host_port = forwards.add(host_port, params.port)
        amend([f"{host_port}:{params.port}"], False)
    await _apply(call)
    return {"host_port": host_port, "port": params.port, "forwards": forwards.listed()}


@operation(mutation=None)
async def pass_variables(call: Call, params: VariablesParams) -> results.Passed:
    workspace = call.workspace
    editing.amend(
        call.client.folders, workspace.path, "", ["pass_env"], params.names, params.remove
    )
    passed = (await workspace.policy_for(call.client)).settings.pass_env
    unset = [name for name in params.names if name not in call.client.env and not params.remove]
    notices = [f"{name} is not set here; commands get it whenever it is" for name in unset]
    return {"names": params.names, "pass_env": passed, "notices": notices}


@operation(mutation=None)
async def init(call: Call, _: Model) -> results.ProjectFile:
    return {"path": str(trusting.init(call.client.folders, call.workspace.path))}


@operation(mutation=None)
async def trust(call: Call, params: TrustParams) -> results.Trusted:
    found = trusting.accept(call.client.folders, call.workspace.path, params.expect, params.dry_run)
    return cast(results.Trusted, found)


def _pattern(path: str, root: str) -> str:
    """Anchored. A name with wildcards is a pattern, unless there is a file of just that name."""
    if not path:
        reason = "that would expose the whole workspace"
        raise RealmError(errors.SCHEMA_INVALID, reason, "name a file or a folder in it")
    if os.path.lexists(f"{root}/{path}") or not patterns.valid([patterns.quoted(f"/{path}")]):
        return patterns.for_file(path)
    return patterns.quoted(f"/{path}")


async def _show(call: Call, paths: list[str], remove: bool) -> None:
    amend = partial(editing.amend, call.client.folders, call.workspace.path, "files", ["show"])
    for path in () if remove else paths:
        if not os.path.exists(path):
            raise RealmError(errors.SCHEMA_INVALID, f"there is no {path}", "check the path")
    added = amend(paths, remove)
    try:
        await call.workspace.policy_for(call.client)
    except RealmError:
        amend(added, not remove)
        raise


@operation(mutation=None)
async def expose(call: Call, params: ExposeParams) -> results.Exposed:
    workspace, root = call.workspace, call.workspace.path
    whole = {
        one: unaliased(os.path.normpath(os.path.join(root, one)), root) for one in params.paths
    }
    outside = [os.path.realpath(path) for path in whole.values() if not within(path, root)]
    paths = PathsParams(paths=[one for one in whole if within(whole[one], root)]).within(root)
    if outside:
        await _show(call, outside, params.remove)
    entries = [_pattern(path, workspace.path) for path in paths]
    editing.amend(call.client.folders, workspace.path, "files", ["expose"], entries, params.remove)
    await workspace.sync.settle(policy := await workspace.policy_for(call.client), call.progress)
    named = [path for path in paths if not glob.has_magic(path) and not params.remove]
    notices = [
        f"there is no {path} yet"
        for path in named
        if not os.path.lexists(f"{workspace.path}/{path}")
    ]
    listed = list(policy.rules.expose)
    if outside and params.remove and workspace.live:
        notices.append(f"commands can still read {abbreviate(outside)} until you run `realm down`")
    for path in () if params.remove else outside:
        but = ", but for the files with a secret's name" if os.path.isdir(path) else ", all of it"
        notices.append(f"commands can now read {path}{but}")
    return {
        "paths": [*paths, *outside],
        "exposed": not params.remove,
        "expose": listed,
        "notices": notices,
    }


@operation(mutation=None)
async def share(call: Call, params: ExposeParams) -> results.Shared:
    workspace, paths = call.workspace, params.within(call.workspace.path)
    amend = partial(editing.amend, call.client.folders, workspace.path, "files", ["shared"])
    for path in () if params.remove else paths:
        if not path or not os.path.lexists(f"{workspace.path}/{path}"):
            reason = (
                f"there is no {path} to share" if path else "that would share the whole workspace"
            )
            raise RealmError(errors.SCHEMA_INVALID, reason, "name a file or a folder that is in it")
    added = amend(paths, params.remove)
    try:
        policy = await workspace.policy_for(call.client)
        await (workspace.sync.settle if params.remove else workspace.sync.before)(
            policy, call.progress
        )
    except RealmError as error:
        if params.remove:
            raise
        amend(added, True)
        raise RealmError(
            error.code, error.reason, error.fix.partition(", or stop sharing")[0]
        ) from None
    return {"paths": paths, "shared": list(map(policy.rules.relative, policy.rules.shared))}
