"""A repository's config crosses setting by setting: in without credentials, out if harmless."""

import json

from realm.git import config as git_config
from realm.git import keys as git_keys
from realm.git.config import Values
from realm.history.entries import FILE, kind_of
from realm.sync.base import HELD
from realm.sync.round import Crossing, Pair, Round, of_bytes
from realm.text import abbreviate


def _pack(*some: Values) -> bytes:
    return json.dumps([list(values.items()) for values in some]).encode()


def _unpack(note: bytes) -> list[Values]:
    """What the copy was last given, and which of that the folder does not have."""
    return [
        {(a, b, c): given for (a, b, c), given in items} for items in json.loads(note or "[[],[]]")
    ]


def _is_personal(key: git_config.Key) -> bool:
    """An agent often names itself. That stays inside, and is not worth a review."""
    return key[0] == "user" and key[2] in ("name", "email")


def decide(current: Round, pair: Pair, folder: str, work_tree: str, *, is_main: bool) -> None:
    """`folder` and `work_tree` are the host's paths. `is_main` is the workspace's repository."""
    given, private = _unpack(pair.row.note)
    host = current.folder.contents_of(pair.path, pair.folder)
    inside = current.copy.contents_of(pair.path, pair.copy)
    values, theirs = git_config.parse(host or b""), git_config.parse(inside)
    changed: Values = {}
    if pair.copy_changed and theirs is not None:
        changed = {k: theirs.get(k, []) for k in theirs | given if theirs.get(k) != given.get(k)}
    if host is None and not changed and (pair.folder_changed or not theirs):
        if pair.folder and pair.folder.kind != FILE:
            current.bring(pair, Crossing(pair.folder))
        else:
            current.bring(pair, Crossing(None))
        return

    def harmless(some: Values) -> Values:
        return git_keys.harmless(some, folder, work_tree, current.rules)

    carried: Values = {}
    if values is not None and kind_of(pair.folder) in (FILE, None):
        # The user has put nothing of their own in a repository that a command has just made.
        is_plain = host is None or (not is_main and harmless(values) == values)
        may = (
            k for k, v in changed.items() if git_keys.may_carry_back(k, v, work_tree, current.rules)
        )
        carried = harmless(changed) if is_plain else {key: changed[key] for key in may}
    if carried:
        host = git_config.edit(host or b"", git_keys.with_credentials(carried, values or {}))
        current.send(pair, of_bytes(host, pair.folder.mode if pair.folder else 0o644))
        _tell_of_redirections(current, pair.path, carried, given)
    shown = git_keys.without_credentials(host or b"")
    users = git_config.parse(shown) or {}
    if not pair.row.role & HELD:
        private = {key: one for key, one in private.items() if _is_personal(key)}
    private = {
        k: v for k, v in (private | changed).items() if k not in carried and users.get(k, []) != v
    }
    text = git_config.edit(shown, private)
    now = git_config.parse(text) or {}
    pair.note = _pack(now, private)
    current.settle(pair)
    if now != theirs:
        current.bring(pair, of_bytes(text))
    if held := {key: one for key, one in private.items() if not _is_personal(key)}:
        names = abbreviate(list(map(git_config.dotted, held)))
        version = of_bytes(
            git_config.edit(host or b"", held), pair.folder.mode if pair.folder else 0o644
        )
        current.hold(pair, f"the host's git would act on {names}", version)


def _tell_of_redirections(current: Round, path: str, carried: Values, before: Values) -> None:
    for key, values in carried.items():
        if values and (key[2] == "pushurl" or (key[2] == "url" and key in before)):
            current.notices.append(f"{git_config.dotted(key)} in {path} is now {values[-1]}")
