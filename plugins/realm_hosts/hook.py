"""`realm hook claude-code`. On the fast path.

Claude Code goes ahead with a call unless its hook exits with 2, so every failure here exits with 2.
"""

import os
import sys

from realm.text import printable
lazy from realm_hosts import claude_code

BLOCK = 2
#: The variables that say where Realm's settings and state are.
LOCATIONS = ("REALM_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME")


def main(words: list[str]) -> int:
    try:
        if words == ["claude-code"]:
            return claude_code.on_event(sys.stdin.buffer.read())
        if words == ["claude-code", "status"]:
            return claude_code.status_line()
        if words[:2] == ["claude-code", "run"] and len(words) == 3:
            return claude_code.run(words[2])
        why = "the only host with a hook is claude-code"
    except BaseException as error:
        fix = getattr(error, "fix", None)
        why = f"{error}; fix: {fix}" if fix else f"the hook failed: {type(error).__name__}: {error}"
    try:
        os.write(2, f"realm: {printable(why)}\n".encode())
    except OSError:
        return BLOCK
    return BLOCK


def program() -> str:
    """How to start this Realm again, whatever PATH is then."""
    if os.path.basename(sys.argv[0]) == "realm":
        return os.path.abspath(sys.argv[0])
    return os.path.join(os.path.dirname(sys.executable), "realm")


def quoted(word: str) -> str:
    """`shlex.quote`, which would load the regular expressions."""
    plain = word.isascii() and word.translate(str.maketrans("", "", "/._-")).isalnum()
    return word if plain else "'" + word.replace("'", "'\\''") + "'"
