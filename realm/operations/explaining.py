"""The operation by which a client asks why a command may have failed."""

import os
from typing import Annotated

import trio
from pydantic import Field

from realm.folders import within
from realm.operations.call import Call
from realm.operations.parameters import CString
from realm.ports import Browsable, Model, operation
from realm.protocol import results
from realm.sandbox.hints import Failure


class ExplainParams(Model):
    command: Annotated[bytes, Field(max_length=1 << 15)]
    #: The end of its output, which never passes through the daemon otherwise.
    text: Annotated[bytes, Field(max_length=1 << 15)]
    cwd: CString = ""
    #: The names of the variables that it was given for itself.
    given: list[str] = []  # noqa: RUF012


@operation(mutation=None, audit="none", needs="session")
async def explain(call: Call, params: ExplainParams) -> results.Hints:
    if not (call.borrowed and (sandbox := call.workspace.session.sandbox())):
        return {"hints": []}
    policy, root = await call.workspace.policy_for(call.client), call.workspace.path

    def is_inside(path: str) -> bool:
        if isinstance(sandbox, Browsable):
            return os.path.lexists(sandbox.root_on_host() + path)
        # An image has a system of its own, and nothing can be said of that.
        is_the_users = within(path, call.client.folders.home)
        return not is_the_users or any(within(path, one.target) for one in policy.spec.mounts)

    passed = {*policy.spec.env, *policy.settings.pass_env, *params.given, "PWD"}
    text, cwd = os.fsdecode(params.text.replace(b"\0", b" ")), os.path.join(root, params.cwd)
    failure = Failure(
        os.fsdecode(params.command), text, cwd, root, call.client.env, passed, is_inside
    )
    return {"hints": await trio.to_thread.run_sync(failure.hints)}
