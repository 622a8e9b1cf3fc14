"""The user's git settings for a workspace, as git itself lists them, without the credentials."""

import fnmatch
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress

from realm.folders import Folders, within
from realm.git import config as git_config
from realm.git import hooks, shared_folder
from realm.git.config import Key, Values
from realm.policy import credentials, inside
from realm.policy.rules import HOOKS, UsersGit
from realm.policy.secrets import in_credential_folder, looks_secret
from realm.ports import Mount
from realm.sandbox import grants, throwaway
from realm.sandbox.tools import GIT_VARIABLES, Needs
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
    log.date log.decorate status.* color.* alias.* url.*.insteadof submodule.recurse
    apply.* am.* diff.noprefix diff.mnemonicprefix diff.colormoved diff.context diff.submodule
    blame.* grep.* merge.log merge.renames checkout.defaultremote stash.* advice.* init.templatedir
""".split()
_CROSSING = re.compile("|".join(map(fnmatch.translate, _KEYS)))
_EXCLUDES, _HOOKS = ("core", None, "excludesfile"), git_config.HOOKS_PATH
_ATTRIBUTES, _TEMPLATE = ("core", None, "attributesfile"), ("commit", None, "template")
_TEMPLATES = ("init", None, "templatedir")
_COMMAND = re.compile(r"filter\..*\.(clean|smudge|process)|merge\..*\.driver|hook\..*\.command")
_CERTIFICATES = ("http", None, "sslcainfo")
_SIGNING = ("commit", None, "gpgsign"), ("tag", None, "gpgsign")
_VARIABLES = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM")
_TRUE = ("true", "yes", "on", "1")
_MAX_ALTERNATES = 20


def _listed(
    workspace: str, env: Mapping[str, str], folders: Folders, bubblewrap: object
) -> list[tuple[str, Key, str]]:
    """Each setting after the file that it is in, if any. Raises ValueError if git fails."""
    if not (git := throwaway.find("git", workspace, env, folders)):
        return []
    names = (name for one in (*_VARIABLES, *GIT_VARIABLES) for name in fnmatch.filter(env, one))
    given = {name: env[name] for name in names} | {"HOME": folders.home}
    argv = [git, "--no-pager", "config", "--list", "--includes", "--show-origin", "--null"]
    output = throwaway.run(argv, workspace, given, bubblewrap)
    fields, found = os.fsdecode(output).split("\0"), []
    for origin, entry in zip(fields[::2], fields[1::2], strict=False):
        name, has_value, value = entry.partition("\n")
        section, *between, last = name.split(".")
        key = section, ".".join(between) if between else None, last
        file = os.path.join(workspace, origin[5:]) if origin.startswith("file:") else ""
        found.append((file, key, value if has_value else "true"))
    return found


def _crossing(key: Key, value: str) -> str | None:
    sub, name = key[1] or "", git_config.dotted(key)
    # Commands have no key for ssh.
    is_ssh = key[0] == "url" and not sub.startswith("http")
    if not _CROSSING.match(name) or credentials.with_bare_urls(sub) != sub or is_ssh:
        return None
    if key[0] in ("user", "author", "committer"):
        return value
    # A line of shell may hold anything.
    is_shell = key[0] == "alias" and value[:1] == "!"
    kept = None if is_shell else credentials.harmless(value)
    if kept is not None or not (key[0] == "alias" or _COMMAND.fullmatch(name)):
        return kept
    # Left out, a filter would let through what it is there to take out.
    said = (
        f"realm: your git setting {name} may hold a credential, so it stays outside; "
        "put its command in a program on your PATH, and name that instead"
    )
    return "!" * (key[0] == "alias") + f"echo {shlex.quote(said.replace('%', '%%'))} >&2; exit 1 #"


def _require_filters(given: Values) -> None:
    """git goes on without a filter that fails, as one does whose program is not in the sandbox."""
    for name in {sub for section, sub, _ in given if section == "filter"}:
        given["filter", name, "required"] = ["true"]
        for way in ("clean", "smudge"):
            given.setdefault(("filter", name, way), ["cat"])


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
    overriding: dict[str, str] = {}
    for file, key, value in listed:
        if file:
            stamps.note(file)
        # The copy has the repository's own.
        if not within(file, own) and (kept := _crossing(key, value)) is not None:
            given.setdefault(key, []).append(kept)
            overriding |= {} if file else {git_config.dotted(key): kept}
    _require_filters(given)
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
    for key in given.keys() & {_HOOKS, _TEMPLATES}:
        given[key] = git_config.expanded(given[key][-1], folders.home)[:1]
    signs = any(latest[key][1].lower() in _TRUE for key in _SIGNING if key in latest)
    # Above the repository's own settings, with which each commit would fail.
    overriding |= {git_config.dotted(key): "false" for key in _SIGNING if signs}
    if overriding:
        pairs = (f"{name}={value}".replace("'", "'\\''") for name, value in overriding.items())
        needs.variables["GIT_CONFIG_PARAMETERS"] = " ".join(f"'{pair}'" for pair in pairs)
    given[_EXCLUDES] = [f"{inside.ETC}/gitignore"]
    # The index describes the folder's files, and their copies have other inodes and ctimes.
    given["core", None, "checkstat"], given["core", None, "trustctime"] = ["minimal"], ["false"]
    # Most objects are the user's, and are only shown.
    given["gc", None, "auto"], given["maintenance", None, "auto"] = ["0"], ["false"]
    named = git_config.expanded(latest[_HOOKS][1], folders.home)[0] if _HOOKS in latest else ""
    hook_folders = [os.path.join(workspace, named) if named else f"{own}/hooks"]
    hook_folders += (f"{one}/hooks" for one in given.get(_TEMPLATES, ()) if os.path.isabs(one))
    outer = [one for one in hook_folders if not within(one, own)]
    outer += (hook for one in hook_folders for hook in _linked_hooks(one, stamps))
    return UsersGit(
        git_config.edit(b"", given),
        # Without it, `git add -A` would commit what the user never does.
        contents(_EXCLUDES, f"{usual}/ignore"),
        signs=signs,
        outer_paths=(*outer, *_alternates(f"{own}/objects", stamps)),
    )


def _linked_hooks(folder: str, stamps: FileStamps) -> Iterator[str]:
    """Where the hooks lead that are symlinks to programs. git would skip one that leads nowhere."""
    stamps.note(folder)
    with suppress(OSError):
        for name in HOOKS.intersection(os.listdir(folder)):
            if os.path.islink(path := f"{folder}/{name}") and os.access(path, os.X_OK):
                target = os.path.normpath(os.path.join(os.path.realpath(folder), os.readlink(path)))
                real = os.path.realpath(path)
                is_secret = looks_secret(os.path.basename(real)) or in_credential_folder(real)
                yield from [target] * (os.path.isfile(real) and not is_secret)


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
    for folder in git.outer_paths:
        links, real = trace(folder)
        is_planted = any(in_a_workspace(folders, os.path.dirname(link)) for link in links)
        is_private = within(workspace, real) or off_limits(real, folders)
        if os.path.exists(real) and not (is_planted or is_private or within(real, workspace)):
            yield from (Mount("link", path, text) for path, text in links.items())
            if os.path.basename(real) == "objects":
                yield Mount("read", real, real)
            else:
                yield from grants.without_secrets(real, stamps)
