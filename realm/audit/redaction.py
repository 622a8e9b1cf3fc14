"""Takes credentials out of what is about to be stored, and bounds its size."""

import re
from collections.abc import Collection
from typing import Any

MARK = "[redacted]"
MAX_TEXT = 4096
MAX_ITEMS = 256
_WORD = (
    r"(?:token|secret|passw(?:or)?d|passphrase|_pwd|(?:api|access|private)[_-]?key|credential"
    r"|authorization|cookie)"
)
_VALUE = r"""(?:"[^"]*"|'[^']*'|(?:(?:bearer|basic|token)\ +)?[^\s"'&;|]+)"""
_NAMED = re.compile(_WORD, re.IGNORECASE)
_OPTION = re.compile(rf"--?[\w-]*{_WORD}s?|--user|--auth", re.IGNORECASE)
_IN_TEXT = re.compile(
    rf"""(?i:(?P<name>{_WORD}[\w-]{{0,40}}["']?\ *[=:]\ *|-{_WORD}\ +
        |_key=|_pass=|\bbearer\ +){_VALUE})
    |(?P<scheme>://)(?:[^/\s]{{1,512}}|[^/:\s]{{1,99}}:[^\d\s]\S{{0,512}})(?=@)
    |(?P<user>(?:^|\ )(?:-u\ ?|--user[ =])[^\s:]{{1,64}}:)\S+
    |\b(?:gh[pousr]_|github_pat_|glpat-|sk-|[sr]k_live_|xox[a-z]-|npm_|pypi-|hf_|AIza|eyJ)[\w.-]{{16,}}
    |\bA[KS]IA[A-Z0-9]{{16}}
    |-----BEGIN[A-Z ]*PRIVATE\ KEY-----[\s\S]*""",
    re.VERBOSE,
)
# Shorter values, such as "1" or "true", would blot out half of every command.
_MIN_VALUE = 8


def _mark(match: re.Match[str]) -> str:
    return (match["name"] or match["scheme"] or match["user"] or "") + MARK


def text(given: str, values: Collection[str] = ()) -> str:
    """`values` are known to be private, such as those of the variables that were passed in."""
    for value in values:
        if len(value) >= _MIN_VALUE:
            given = given.replace(value, MARK)
    if given.isalnum() and len(given) < 20:
        return given
    # With a margin, so that the cut cannot leave half a credential that no pattern matches.
    clean = _IN_TEXT.sub(_mark, given[: MAX_TEXT + 1024])
    return clean if len(given) <= MAX_TEXT else f"{clean[: MAX_TEXT - 1024]}[cut]"


def words(argv: list[Any], values: Collection[str] = ()) -> list[Any]:
    shown = []
    for before, word in zip(["", *argv], argv[:MAX_ITEMS], strict=False):
        is_value = isinstance(before, str) and before[:1] == "-" and _OPTION.fullmatch(before)
        is_login = before == "-u" and isinstance(word, str) and re.match(r"\w+:[^/]", word)
        shown.append(MARK if is_value or is_login else redacted(word, values))
    return shown if len(argv) <= MAX_ITEMS else [*shown, f"[{len(argv) - MAX_ITEMS} more]"]


def redacted(data: Any, values: Collection[str] = ()) -> Any:
    if isinstance(data, str):
        return text(data, values)
    if isinstance(data, dict):
        return {
            str(key)[:MAX_ITEMS]: MARK if _NAMED.search(str(key)) else redacted(one, values)
            for key, one in list(data.items())[:MAX_ITEMS]
        }
    if isinstance(data, (list, tuple)):
        return words(list(data), values)
    if isinstance(data, bytes):
        return f"[{len(data)} bytes]"
    return data if data is None or isinstance(data, int | float) else type(data).__name__
