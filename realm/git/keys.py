"""Which of git's settings are harmless, and which hold a credential."""

import os
import re

from realm.folders import within
from realm.git import config as git_config
from realm.git.config import Key, Values
from realm.policy.rules import Rules
from realm.workspace.location import trace

_PLACES = (
    "remote.*.url remote.*.pushurl branch.*.remote branch.*.pushremote submodule.*.url".split()
)
_CARRIED = frozenset(
    """
    branch.*.merge branch.*.rebase branch.*.description remote.*.fetch remote.*.tagopt
    remote.*.prune submodule.*.active submodule.active core.sparsecheckout core.sparsecheckoutcone
    index.sparse extensions.worktreeconfig
    """.split()
)
# What `git init` and `git clone` write, and what a new repository is usually told next.
_IN_A_NEW_ONE = frozenset(
    """
    core.repositoryformatversion core.filemode core.bare core.logallrefupdates core.ignorecase
    core.precomposeunicode core.symlinks core.autocrlf core.eol extensions.objectformat
    extensions.refstorage extensions.relativeworktrees
    extensions.partialclone remote.*.promisor remote.*.partialclonefilter remote.*.mirror
    remote.*.push user.name user.email init.defaultbranch pull.rebase pull.ff push.default
    push.autosetupremote gc.auto
    """.split()
)
_HOST = r"(?:\w[\w.%+~-]*(?::[^\s/@]*)?@)?(?:\w[\w.-]*|\[[0-9a-fA-F:]+\])"
_NETWORK = re.compile(
    rf"(?:https?|ssh|git)://{_HOST}(?::\d+)?(?:/[^\s'\"`$]*)?|{_HOST}:(?![:-]|//)[^\s'\"`$]+",
    re.ASCII,
)
_PASSWORD = re.compile(r"(?<=://)[^/\s]*@|^[^/@:\s]+:[^/\s]*@")


def _shape(key: Key) -> str:
    return f"{key[0]}.{key[2]}" if key[1] is None else f"{key[0]}.*.{key[2]}"


def local_place(key: Key, value: str, work_tree: str) -> str | None:
    """The folder that a remote names, if it is on this machine: a push there runs its hooks."""
    if _shape(key) not in _PLACES or _NETWORK.fullmatch(value):
        return None
    # A branch names its remote by name, and git takes that for a path only if there is none.
    if key[0] == "branch" and "/" not in value and not os.path.lexists(f"{work_tree}/{value}"):
        return None if re.fullmatch(r"\w[\w.-]*", value) else value
    return os.path.join(work_tree, value.removeprefix("file://"))


def _is_ordinary(key: Key, value: str, work_tree: str, rules: Rules) -> bool:
    if not (place := local_place(key, value, work_tree)):
        return True
    if not re.fullmatch(r"(?![~-])[^:%\x00-\x1f]+", value.removeprefix("file://")):
        return False
    # Through these, the host would reach folders that the sandbox's commands can fill.
    links, real = trace(place)
    if real in (work_tree, rules.workspace, f"{rules.workspace}/.git") and not links:
        return True
    filled = (rules.state, "/proc", *rules.roots)
    return not any(within(step, top) for step in (*links, real) for top in filled)


def may_carry_back(key: Key, values: list[str], work_tree: str, rules: Rules) -> bool:
    if key[1] is not None and (key[1].startswith("-") or not key[1].isprintable()):
        return False
    if _shape(key) in _PLACES:
        return all(_is_ordinary(key, value, work_tree, rules) for value in values)
    return _shape(key) in _CARRIED and not any(value.startswith("-") for value in values)


def harmless(values: Values, git_folder: str, work_tree: str, rules: Rules) -> Values:
    """What may stay in the config of a repository that a command made."""

    def stays(key: Key, given: list[str]) -> bool:
        if _shape(key) == "core.worktree":
            return all(rules.holds(os.path.realpath(os.path.join(git_folder, v))) for v in given)
        return _shape(key) in _IN_A_NEW_ONE or may_carry_back(key, given, work_tree, rules)

    return {key: given for key, given in values.items() if stays(key, given)}


def redactions(values: Values) -> Values:
    """The changes that take the credentials out of a config."""
    changes: Values = {}
    for key, given in values.items():
        section, sub, name = key
        named = re.search("pass|token|secret|extraheader|apikey|cookie", name)
        if named or section == "credential" or _has_login(sub or ""):
            changes[key] = []
        elif any(map(_has_login, given)):
            changes[key] = [_PASSWORD.sub("", value) for value in given]
    return changes


def without_credentials(data: bytes) -> bytes:
    values = git_config.parse(data)
    return b"" if values is None else git_config.edit(data, redactions(values))


def with_credentials(changes: Values, values: Values) -> Values:
    """Put back those that `redactions` took out of `values`, as when a remote is renamed."""
    whole = {
        _PASSWORD.sub("", one): one for given in values.values() for one in given if _has_login(one)
    }
    return {key: [whole.get(one, one) for one in given] for key, given in changes.items()}


def _has_login(text: str) -> bool:
    """ssh needs its user's name, and that is no secret. Over HTTP, a name alone may be a token."""
    return bool(_PASSWORD.search(text)) and not re.match(r"(git\+)?ssh://[^:@]*@[^@]*$", text)
