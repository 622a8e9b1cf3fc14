"""The one exception type, and the codes that it carries.

The client loads this on every `realm run`, so it imports next to nothing.
"""

from __future__ import annotations

import errno


class Code(str):
    """A stable name for one kind of failure. Drivers declare their own."""

    retryable: bool

    def __new__(cls, name: str, retryable: bool = False) -> Code:
        code = super().__new__(cls, name)
        code.retryable = retryable
        return code


REALM_UNBOUND = Code("REALM_UNBOUND")
REALM_NOT_ACTIVE = Code("REALM_NOT_ACTIVE", retryable=True)
REALM_STOPPING = Code("REALM_STOPPING")
REALM_INVALID_TRANSITION = Code("REALM_INVALID_TRANSITION")
STARTUP_BUDGET_EXCEEDED = Code("STARTUP_BUDGET_EXCEEDED", retryable=True)
TOOL_TIMEOUT = Code("TOOL_TIMEOUT", retryable=True)
POLICY_DENIED = Code("POLICY_DENIED")
PATH_ESCAPE = Code("PATH_ESCAPE")
CREDENTIAL_PATH_DENIED = Code("CREDENTIAL_PATH_DENIED")
LOCK_CONFLICT = Code("LOCK_CONFLICT", retryable=True)
WRITE_NOT_ATOMIC = Code("WRITE_NOT_ATOMIC", retryable=True)
EGRESS_DENIED = Code("EGRESS_DENIED")
SHELL_NOT_ALLOWED = Code("SHELL_NOT_ALLOWED")
SCHEMA_INVALID = Code("SCHEMA_INVALID")
AUDIT_WRITE_FAILED = Code("AUDIT_WRITE_FAILED", retryable=True)

CHANGE_HELD = Code("CHANGE_HELD")
SYNC_FAILED = Code("SYNC_FAILED", retryable=True)
CAPABILITY_MISSING = Code("CAPABILITY_MISSING")
COMMAND_LOST = Code("COMMAND_LOST")
COMMAND_NOT_STARTED = Code("COMMAND_NOT_STARTED", retryable=True)
DAEMON_DIED = Code("DAEMON_DIED")
DAEMON_UNREACHABLE = Code("DAEMON_UNREACHABLE", retryable=True)
DISK_FULL = Code("DISK_FULL", retryable=True)
DRIVER_FAILED = Code("DRIVER_FAILED", retryable=True)
INSIDE_SANDBOX = Code("INSIDE_SANDBOX")
INTERNAL_ERROR = Code("INTERNAL_ERROR")
JOB_NOT_FOUND = Code("JOB_NOT_FOUND")
LIMIT_EXCEEDED = Code("LIMIT_EXCEEDED")
OUTPUT_FAILED = Code("OUTPUT_FAILED")
PLUGIN_BROKEN = Code("PLUGIN_BROKEN")
PLUGIN_NOT_FOUND = Code("PLUGIN_NOT_FOUND")
RECORD_CORRUPT = Code("RECORD_CORRUPT")
RESTART_NEEDED = Code("RESTART_NEEDED")
SANDBOX_DIED = Code("SANDBOX_DIED", retryable=True)
STATE_DAMAGED = Code("STATE_DAMAGED")
STATE_UNUSABLE = Code("STATE_UNUSABLE")
VERSION_MISMATCH = Code("VERSION_MISMATCH")
WORKSPACE_MISSING = Code("WORKSPACE_MISSING")
WORKSPACE_REFUSED = Code("WORKSPACE_REFUSED")

SEE_THE_LOG = "run `realm doctor`; the details are in daemon.log in Realm's state folder"


class RealmError(Exception):
    """Realm refused or failed: `code` says how, `reason` why, and `fix` what to do next."""

    def __init__(self, code: Code, reason: str, fix: str) -> None:
        super().__init__(code, reason, fix)
        self.code = code
        self.reason = reason
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.reason} ({self.code})"

    @property
    def retryable(self) -> bool:
        return self.code.retryable

    def as_dict(self) -> dict[str, str | bool]:
        return {
            "code": str(self.code),
            "reason": str(self.reason),
            "retryable": self.retryable,
            "fix": str(self.fix),
        }

    @classmethod
    def from_dict(cls, fields: dict[str, str]) -> RealmError:
        return cls(Code(fields["code"], bool(fields["retryable"])), fields["reason"], fields["fix"])


_FULL = (DISK_FULL, "free some space on that disk, then try again")
_EXHAUSTED = (
    Code("RESOURCES_EXHAUSTED", retryable=True),
    "run fewer commands at once, or stop sessions with `realm down`",
)
OUT_OF_RESOURCES = {
    errno.ENOSPC: _FULL,
    errno.EDQUOT: _FULL,
    errno.EFBIG: _FULL,
    errno.EMFILE: _EXHAUSTED,
    errno.ENFILE: _EXHAUSTED,
    errno.ENOMEM: _EXHAUSTED,
    errno.EAGAIN: _EXHAUSTED,
}


def from_os_error(error: OSError, doing: str) -> RealmError:
    """The coded form of a failure to use the state folder or the machine's resources."""
    code, fix = OUT_OF_RESOURCES.get(
        error.errno or 0,
        (STATE_UNUSABLE, "make that folder writable for you, or set REALM_HOME to one that is"),
    )
    return RealmError(code, f"cannot {doing}: {error.strerror or error}", fix)
