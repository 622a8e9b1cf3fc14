"""The kernel's pure parts: transitions, the gate, backoff and error codes."""

import errno
import itertools

import pytest

from realm.kernel import errors
from realm.kernel.backoff import BRIDGE, RUNTIME, Backoff
from realm.kernel.errors import Code, RealmError
from realm.kernel.failures import to_realm_error
from realm.kernel.gate import Verdict, gate
from realm.kernel.states import Machine, State

ALLOWED = """
    unbound>connecting connecting>active connecting>error connecting>stopping active>degraded
    active>error active>stopping degraded>active degraded>error degraded>stopping error>connecting
    error>stopping stopping>unbound
""".split()
ROUTES = {
    "unbound": [],
    "connecting": ["connecting"],
    "active": ["connecting", "active"],
    "degraded": ["connecting", "active", "degraded"],
    "error": ["connecting", "error"],
    "stopping": ["connecting", "stopping"],
}


@pytest.mark.parametrize(("start", "end"), list(itertools.product(State, State)))
def test_only_the_listed_moves_are_made_and_published(start, end):
    machine = Machine(clock=lambda: 12.5)
    for step in ROUTES[start]:
        machine.move(State(step), "on the way")
    published = []
    machine.subscribe(published.append)
    if f"{start}>{end}" in ALLOWED:
        machine.move(end, "because")
        assert [(s.state, s.reason, s.since) for s in published] == [(end, "because", 12.5)]
    else:
        with pytest.raises(RealmError, match="REALM_INVALID_TRANSITION"):
            machine.move(end, "because")
        assert (machine.state, published) == (start, [])


@pytest.mark.parametrize(
    ("state", "code"),
    [
        ("unbound", "REALM_UNBOUND"),
        ("connecting", "REALM_NOT_ACTIVE"),
        ("degraded", "REALM_NOT_ACTIVE"),
        ("error", "REALM_NOT_ACTIVE"),
        ("stopping", "REALM_STOPPING"),
    ],
)
def test_outside_active_only_an_advisory_write_passes(state, code):
    assert gate(State(state), "fail-closed", "write").refusal == code
    assert gate(State(state), "fail-closed", "command").refusal == code
    assert gate(State(state), "advisory", "command").refusal == code
    advisory = gate(State(state), "advisory", "write")
    assert advisory.refusal is None
    assert state in advisory.warning


@pytest.mark.parametrize("mode", ["fail-closed", "advisory"])
@pytest.mark.parametrize("mutation", ["command", "write"])
def test_active_allows_without_a_warning(mode, mutation):
    assert gate(State.ACTIVE, mode, mutation) == Verdict()


def test_backoff_is_full_jitter_up_to_the_cap():
    half = Backoff(RUNTIME.base, RUNTIME.cap, random=lambda: 0.5)
    assert [half.delay(n) for n in (0, 1, 2, 3, 4, 5, 9999)] == [0.25, 0.5, 1, 2, 4, 4, 4]
    assert (BRIDGE.base, BRIDGE.cap) == (0.5, 30)


def test_the_documented_codes_exist_and_say_whether_to_retry():
    listed = """
        REALM_UNBOUND REALM_NOT_ACTIVE* REALM_STOPPING REALM_INVALID_TRANSITION
        STARTUP_BUDGET_EXCEEDED* TOOL_TIMEOUT* POLICY_DENIED PATH_ESCAPE CREDENTIAL_PATH_DENIED
        LOCK_CONFLICT* WRITE_NOT_ATOMIC* EGRESS_DENIED SHELL_NOT_ALLOWED SCHEMA_INVALID
        AUDIT_WRITE_FAILED*
    """
    for entry in listed.split():
        code = getattr(errors, entry.rstrip("*"))
        assert code + "*" * code.retryable == entry


def test_a_drivers_own_code_survives_the_wire():
    sent = RealmError(Code("MINE", retryable=True), "why", "how")
    assert RealmError.from_dict(sent.as_dict()).as_dict() == {
        "code": "MINE",
        "reason": "why",
        "retryable": True,
        "fix": "how",
    }


def test_a_raw_failure_reaches_the_log_but_not_the_message(caplog):
    error = to_realm_error(ExceptionGroup("tasks", [ValueError("token=hunter2")]), "create it")
    assert error.code == "DRIVER_FAILED"
    assert "hunter2" not in str(error)
    assert "hunter2" in caplog.text


def test_a_full_disk_is_named_as_one():
    assert (
        to_realm_error(OSError(errno.ENOSPC, "No space left on device"), "write").code
        == "DISK_FULL"
    )
