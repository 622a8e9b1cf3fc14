"""Turns a line of shell into a command."""

import os

from realm.kernel import errors
from realm.kernel.errors import RealmError
from realm.sandbox.resolution import ResolvedPolicy

_BASH = "/bin/bash"


def argv_for(line: str, current: ResolvedPolicy, name: str, *, moves: bool) -> list[str]:
    """Lines with one `name` start in the folder where the last of them that `moves` ended."""
    if not current.settings.shell:
        reason = "a line of shell is not allowed in this workspace"
        fix = "pass a list of arguments, or remove shell = false from the settings"
        raise RealmError(errors.SHELL_NOT_ALLOWED, reason, fix)
    # People and models write for bash. An image or a runtime may have only sh.
    on_host_tools = "PATH" in current.spec.env and not current.selection.runtime
    shell = [_BASH, "-c", "--"] if on_host_tools and os.path.exists(_BASH) else ["sh", "-c"]
    if not name:
        return [*shell, line]
    file = f"/tmp/.realm-folder-{name}"
    enter = f'[ -f {file} ] && IFS= read -r _at <{file} && case $_at/ in "$2"/*) cd "$_at";; esac'
    leave = f"trap 'pwd -P >|{file}' EXIT; " if moves else ""
    script = f'{{ {enter}; }} 2>/dev/null; {leave}eval "set --; $1"'
    return [*shell, script, "bash", line, str(current.spec.workspace)]
