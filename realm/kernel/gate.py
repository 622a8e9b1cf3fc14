"""The mutation gate: whether a command or a write may go ahead in a given state."""

from dataclasses import dataclass

from realm.kernel import errors
from realm.kernel.errors import Code
from realm.kernel.states import State
from realm.ports import Mode, Mutation


@dataclass(frozen=True)
class Verdict:
    refusal: Code | None = None
    warning: str | None = None


_ALLOW = Verdict()
_REFUSALS = {State.UNBOUND: errors.REALM_UNBOUND, State.STOPPING: errors.REALM_STOPPING}


def gate(state: State, mode: Mode, mutation: Mutation) -> Verdict:
    if state is State.ACTIVE:
        return _ALLOW
    if mode == "advisory" and mutation == "write":
        return Verdict(warning=f"written while the session is {state}")
    return Verdict(refusal=_REFUSALS.get(state, errors.REALM_NOT_ACTIVE))
