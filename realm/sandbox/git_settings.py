"""The user's git settings for a workspace, as git itself lists them, without the credentials."""

import fnmatch
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from realm.folders import Folders, within
from realm.git import config as git_config
from realm.git import hooks, shared_folder
from realm.git.config import Key, Values
from realm.policy import credentials, inside
from realm.policy.rules import UsersGit
from realm.ports import Mount
from realm.sandbox import grants, throwaway
from realm.sandbox.tools import Needs
from realm.workspace.location import off_limits, trace
from realm.workspace.stamps import FileStamps
from realm.workspace.state import in_a_workspace

# None of these is meant to hold a credential. A program that one names runs in the sandbox.
_KEYS = """
    user.name user.email user.useconfigonly author.* committer.* init.defaultbranch core.autocrlf
    core.eol core.safecrlf core.quotepath core.whitespace core.abbrev core.commentchar
    core.hookspath hook.* pull.* push.default push.autosetupremote push.followtags fetch.prune
    merge.conflictstyle merge.ff merge.*.name merge.*.driver rebase.* rerere.* diff.algorithm
    diff.renames diff.*.textconv diff.*.xfuncname filter.* lfs.fetchinclude lfs.fetchexclude
    commit.verbose commit.cleanup format.signoff branch.sort branch.autosetuprebase tag.sort
    log.date log.decorate status.* color.* alias.* url.*.insteadof
""".split()
_CROSSING = re.compile("|".join(map(fnmatch.translate, _KEYS)))
_EXCLUDES, _HOOKS = ("core", None, "excludesfile"), git_config.HOOKS_PATH
_ATTRIBUTES, _TEMPLATE = ("core", None, "attributesfile"), ("commit", None, "template")
_CERTIFICATES = ("http", None, "sslcainfo")
_SIGNING = ("commit", None, "gpgsign"), ("tag", None, "gpgsign")
_VARIABLES = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM")
_TRUE = ("true", "yes", "on", "1")
_MAX_ALTERNATES = 20


def _listed(
    workspace: str, env: Mapping[str, str], folders: Folders, bubblewrap: object
) -> list[tuple[str, Key, str]]:
    """Each setting after the file that it is in. Raises ValueError if git fails."""
    if not (git := throwaway.find("git", workspace, env, folders)):
        return []
    given = {name: env[name] for name in _VARIABLES if name in env} | {"HOME": folders.home}
    argv = [git, "--no-pager", "config", "--list", "--includes", "--show-origin", "--null"]
    output = throwaway.run(argv, workspace, given, bubblewrap)
    fields, found = os.fsdecode(output).split("\0"), []
    for origin, entry in zip(fields[::2], fields[1::2], strict=False):
        name, has_value, value = entry.partition("\n")
        section, *between, last = name.split(".")
        key = section, ".".join(between) if between else None, last
        file = os.path.join(workspace, origin.removeprefix("file:"))
        found.append((file, key, value if has_value else "true"))
    return found


def _crossing(key: Key, value: str) -> str | None:
    sub = key[1] or ""
    if not _CROSSING.match(git_config.dotted(key)) or credentials.harmless(sub) != sub:
        return None
    # Commands have no key for ssh. A line of shell may hold anything.
    if (key[0] == "url" and not sub.startswith("http")) or (key[0] == "alias" and value[:1] == "!"):
        return None
    return value if key[0] in ("user", "author", "committer") else credentials.harmless(value)


def read(
    workspace: str,
    env: Mapping[str, str],
    folders: Folders,
    stamps: FileStamps,
    needs: Needs,
    bubblewrap: object = None,
) -> UsersGit:
    """The files and the variables that go with them are added to `needs`."""
    own = shared_folder.find(workspace, folders) or f"{workspace}/.git"
    stamps.note(f"{own}/config")
    try:
        listed = _listed(workspace, env, folders, bubblewrap)
    except ValueError as error:
        needs.notices.append(
            f"git inside goes without your settings, which could not be read: {error}"
        )
        listed = []
    if any(key[0] == "includeif" and "onbranch:" in (key[1] or "") for _, key, _ in listed):
        with suppress(OSError, ValueError):
            stamps.note(f"{shared_folder.pointer(f'{workspace}/.git', 'gitdir: ') or own}/HEAD")
    given: Values = {}
    for file, key, value in listed:
        stamps.note(file)
        # The copy has the repository's own.
        if not within(file, own) and (kept := _crossing(key, value)) is not None:
            given.setdefault(key, []).append(kept)
    latest = {key: (file, value) for file, key, value in listed}
    usual = folders.xdg(dict(env), "XDG_CONFIG_HOME", ".config") + "/git"

    def contents(key: Key, default: str = "") -> bytes:
        file, name = latest.get(key, ("/", default))
        path = name and git_config.expanded(name, folders.home)[0]
        # A command that can edit the setting, or a symlink, could name any file to copy in.
        steps = [step for one in (file, path) if one for step in (*trace(one)[0], trace(one)[1])]
        is_safe = not any(within(step, workspace) and not within(step, own) for step in steps)
        return hooks.read_config(path, stamps) if os.path.isabs(path) and is_safe else b""

    for key, default in ((_ATTRIBUTES, f"{usual}/attributes"), (_TEMPLATE, "")):
        if data := contents(key, default):
            needs.etc[name := f"git-{key[2]}"] = data
            given[key] = [f"{inside.ETC}/{name}"]
    if data := contents(_CERTIFICATES):
        given[_CERTIFICATES] = [needs.certificates(data)]
    if _HOOKS in given:
        given[_HOOKS] = git_config.expanded(given[_HOOKS][-1], folders.home)[:1]
    signs = any(latest[key][1].lower() in _TRUE for key in _SIGNING if key in latest)
    if signs:
        # Above the repository's own settings, with which each commit would fail.
        needs.variables["GIT_CONFIG_PARAMETERS"] = "'commit.gpgsign=false' 'tag.gpgsign=false'"
    given[_EXCLUDES] = [f"{inside.ETC}/gitignore"]
    # The index describes the folder's files, and their copies have other inodes and ctimes.
    given["core", None, "checkstat"], given["core", None, "trustctime"] = ["minimal"], ["false"]
    # Most objects are the user's, and are only shown.
    given["gc", None, "auto"], given["maintenance", None, "auto"] = ["0"], ["false"]
    named = git_config.expanded(latest[_HOOKS][1], folders.home)[0] if _HOOKS in latest else ""
    return UsersGit(
        git_config.edit(b"", given),
        # Without it, `git add -A` would commit what the user never does.
        contents(_EXCLUDES, f"{usual}/ignore"),
        signs=signs,
        outer_folders=(*[named] * os.path.isabs(named), *_alternates(f"{own}/objects", stamps)),
    )


def _alternates(objects: str, stamps: FileStamps) -> list[str]:
    """The folders of objects that `git clone --shared` or `--reference` has borrowed from."""
    found = [objects]
    for folder in found:
        for line in os.fsdecode(hooks.read_config(f"{folder}/info/alternates", stamps)).split("\n"):
            path = os.path.normpath(os.path.join(folder, line))
            is_new = path not in found and len(found) <= _MAX_ALTERNATES
            if is_new and os.path.basename(os.path.realpath(path)) == "objects":
                found.append(path)
    return found[1:]


def mounts(workspace: str, git: UsersGit, folders: Folders, stamps: FileStamps) -> Iterator[Mount]:
    """For the hooks and the objects that lie outside the workspace."""
    for folder in git.outer_folders:
        links, real = trace(folder)
        is_planted = any(in_a_workspace(folders, os.path.dirname(link)) for link in links)
        is_private = within(workspace, real) or off_limits(real, folders)
        if os.path.isdir(real) and not (is_planted or is_private or within(real, workspace)):
            yield from (Mount("link", path, text) for path, text in links.items())
            if os.path.basename(real) == "objects":
                yield Mount("read", real, real)
            else:
                yield from grants.without_secrets(real, stamps)
