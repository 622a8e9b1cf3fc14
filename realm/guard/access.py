"""What the covers do for commands, done for file operations. Paths are relative and resolved."""

import os
import re
import shlex
from contextlib import suppress

from realm.guard.hiding import digest_of, identity_of
from realm.guard.keeper import Keeper
from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.policy import secrets
from realm.policy.rules import LAUNCHERS
from realm.workspace.tree import Tree, ancestors

_GITS = re.compile(r"(.*/)?\.git(/(.+/)?(config|config\.worktree|commondir|hooks/.*))?", re.DOTALL)


def allow_line(path: str) -> str:
    return f"realm allow --file {shlex.quote(f'./{path}' if path[:1] == '-' else path)}"


def hidden(path: str) -> RealmError:
    reason = f"{path} looks like a secret, so it is hidden"
    return RealmError(errors.CREDENTIAL_PATH_DENIED, reason, f"to show it: {allow_line(path)}")


def is_hidden(keeper: Keeper, path: str, found: os.stat_result) -> bool:
    return keeper.is_hidden(path, identity_of(found))


def is_git_config(keeper: Keeper, path: str) -> bool:
    return f"{keeper.rules.workspace}/{path}" in keeper.configs


def require_readable(keeper: Keeper, path: str, found: os.stat_result) -> None:
    if is_hidden(keeper, path, found):
        raise hidden(path)


def is_protected(keeper: Keeper, path: str) -> bool:
    """Whether or not it exists."""
    full = f"{keeper.rules.workspace}/{path}"
    if keeper.rules.is_exposed(full):
        return False
    named = any(f"{one}/" in f"{full}/" for one in LAUNCHERS) or _GITS.fullmatch(path)
    if named or keeper.rules.is_read_only(path):
        return True
    return not keeper.reserved.isdisjoint([full, *ancestors(full)])


def require_writable(keeper: Keeper, tree: Tree, path: str) -> None:
    protected = is_protected(keeper, path)
    # By inode too, since a command may have moved a folder since the last pass.
    with suppress(FileNotFoundError):
        for step in reversed([path, *ancestors(path)]):
            folder, name = tree.at(step)
            protected |= (os.fstat(folder).st_ino, name) in keeper.protected_places
    if protected:
        reason = f"{path} is protected: it is set read-only, or the host would act on it"
        fix = f"change it outside the sandbox, or: {allow_line(path)}"
        raise RealmError(errors.POLICY_DENIED, reason, fix)


def admit_contents(keeper: Keeper, path: str, data: bytes, *, exists: bool) -> None:
    """Refuse to make a new secret. The writer knows these bytes, so a visible file stays so."""
    full = f"{keeper.rules.workspace}/{path}"
    if keeper.rules.is_secret(full) and not keeper.rules.is_exposed(full):
        harmless = secrets.is_public(path, data) or digest_of(data) in keeper.hiding.known
        if not (exists or harmless or not data):
            raise hidden(path)
        keeper.hiding.known.add(digest_of(data))
