"""`realm run` in the foreground, from its arguments to its exit status. On the fast path."""

import os
lazy from collections.abc import Callable

from realm.cli.messages import complain, listening, say
from realm.client import attach
from realm.client.connection import Caller
from realm.client.running import parameters
from realm.kernel import errors
from realm.kernel.errors import RealmError

REFUSED = 125
_SIGINT = 2


def run(
    workspace: str | None,
    argv: list[str],
    env: dict[str, str] | None = None,
    timeout: float | None = None,
    complain: Callable[[RealmError], None] = complain,
    **more: object,
) -> int:
    try:
        caller = listening(Caller(workspace))
        outcome = attach.run(caller, parameters(argv, caller.folder(), env, timeout) | more)
    except (attach.Interrupted, KeyboardInterrupt) as interrupted:
        number: int = interrupted.args[0] if interrupted.args else _SIGINT
        if number == _SIGINT:
            attach.pass_on_interrupt(os.getpid())
        return 128 + number
    except RealmError as error:
        complain(error)
        return REFUSED
    except OSError as error:
        complain(errors.from_os_error(error, "run the command"))
        return REFUSED
    for notice in outcome["notices"]:
        caller.on_notice(notice)
    if outcome["ending"] == "timed out":
        reason = f"the command was ended after {timeout:g} s"
        complain(RealmError(errors.TOOL_TIMEOUT, reason, "give it longer with --timeout"))
    elif outcome["ending"] == "killed":
        say(f"the command did not finish: {outcome['reason']}")
    return int(outcome["exit_code"])
