"""Path patterns in the settings, which mean what they do in .gitignore.

pathspec translates the wildcards, one name at a time. Its expression for a whole path differs from
git for a name with a newline and for `!` beneath a matched folder, and can take exponential time.
"""

import glob
import re
import warnings
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

lazy from pathspec.patterns.gitignore.basic import GitIgnoreBasicPattern

#: TOML cannot hold a byte that is not UTF-8. Python gives each a character within this range.
ODD_BYTE = "[\ud7ff-\ue000]"
_TO_QUOTE = re.compile(r"\[\\\\\]|\\|[\udc80-\udcff]| \Z")
_WITHOUT_END_SPACES = re.compile(r"(?>(?: *+(?:\\.?|[^ \\]))*)", re.DOTALL)
# pathspec reads a class such as [:digit:], and an escape in brackets, differently from git.
_NAME = re.compile(r"(?>(?:[^\[\\]|\\.|\[[!^]?+\]?+(?>(?:[^\]\\\[]|\\\\|\[(?!:))*)\])*)", re.DOTALL)
_OUTSIDE = re.compile(r"/|~/|\.\./")
_STAR = "[^/]*"
_KEPT = 1024

# Python has its doubts about `[[]`, which is how a pattern names a bracket.
warnings.filterwarnings("ignore", "Possible (nested )?set", FutureWarning, __name__)


def quoted(wildcards: str) -> str:
    """The pattern in which all but `*`, `?` and `[…]` stands for itself."""

    def quote(found: re.Match[str]) -> str:
        return r"[\\]" if "\\" in found[0] else "[ ]" if found[0] == " " else ODD_BYTE

    return _TO_QUOTE.sub(quote, wildcards)


def for_file(path: str) -> str:
    """The pattern for just this path, which is relative to the workspace."""
    return quoted(f"/{glob.escape(path)}")


def is_pattern(entry: str) -> bool:
    """Whether an entry of `files.read_only` is more than a path."""
    return entry.startswith("!") or (glob.has_magic(entry) and not _OUTSIDE.match(entry))


class _Pattern(NamedTuple):
    negated: bool
    only_folders: bool
    #: An expression for each name with a slash after it. None is any number of folders.
    names: tuple[str | None, ...]


def _translate(name: str) -> str:
    if name in ("", ".", ".."):
        raise ValueError("matches nothing: write a path in the workspace, without // or ..")
    if not _NAME.fullmatch(name):
        raise ValueError(
            r"is not valid: close each [, write [0-9] for [[:digit:]], \[ for a bracket "
            r"and \\ for a backslash"
        )
    first, *others = str(GitIgnoreBasicPattern.pattern_to_regex(f"/{name}/")[0]).split(_STAR)
    # The earliest place for the text between two stars is always right, so no other is tried.
    between = "".join(f"(?>{_STAR}?{text})" for text in others[:-1])
    expression = f"{first}{between}{_STAR}{others[-1]}" if others else first
    try:
        re.compile(expression)
    except re.error:
        raise ValueError("is not valid: write a range from low to high, as in [a-z]") from None
    return expression


@lru_cache(_KEPT)
def _parse(given: str) -> _Pattern:
    if given.startswith("#"):
        raise ValueError(r"would be a comment: remove it, or write [#] for a name's first #")
    if "\0" in given:
        raise ValueError("matches nothing: remove its NUL character")
    text = "".join(_WITHOUT_END_SPACES.findall(given)[:1])
    path = re.sub(r"^\./", "/", text.removeprefix("!")).removesuffix("/")
    names: list[str | None] = [] if "/" in path else [None]
    for name in path.removeprefix("/").split("/"):
        if len(name) < 2 or name.strip("*"):
            names.append(_translate(name))
        elif names[-1:] != [None]:
            names.append(None)
    if names[-1] is None:
        names.append(_translate("*"))
    return _Pattern(text.startswith("!"), text.endswith("/"), tuple(names))


def check(pattern: str) -> str:
    """Raises ValueError, with the fix, for one that cannot work."""
    try:
        _parse(pattern)
    except ValueError as error:
        raise ValueError(f"the pattern {pattern!r} {error}") from None
    return pattern


def valid(patterns: Iterable[str]) -> list[str]:
    found = []
    for pattern in patterns:
        with suppress(ValueError):
            found.append(check(pattern))
    return found


#: For each pattern that can still match in a folder: its number, and which of its names is next.
_Places = frozenset[tuple[int, int]]


class _Level:
    """What the patterns say of the entries of a folder."""

    def __init__(self, patterns: list[_Pattern], places: _Places) -> None:
        self._staying = frozenset((n, at) for n, at in places if patterns[n].names[at] is None)
        self._steps: list[tuple[re.Pattern[str], tuple[int, int]]] = []
        ending = []
        for number, at in sorted(places | {(n, at + 1) for n, at in self._staying}, reverse=True):
            names = patterns[number].names
            if at == len(names) - 1:
                ending.append(patterns[number])
            elif name := names[at]:
                self._steps.append((re.compile(name), (number, at + 1)))
        # For a file and for a folder. The last pattern comes first, and only a `!` has no group.
        self.last_match = [
            re.compile(
                "|".join(
                    f"{one.names[-1]}{'' if one.negated else '()'}"
                    for one in ending
                    if folder or not one.only_folders
                )
                or "(?!)"
            ).match
            for folder in (False, True)
        ]

    def inside(self, name: str) -> _Places:
        moved = [place for expression, place in self._steps if expression.match(f"{name}/")]
        return self._staying.union(moved) if moved else self._staying


class Patterns:
    """A list of them, for relative paths. The last one that matches decides."""

    def __init__(self, patterns: Iterable[str]) -> None:
        parsed = list(map(_parse, patterns))
        self._any = bool(parsed)
        self._level = lru_cache(_KEPT)(lambda places: _Level(parsed, places))
        self._top = self._level(frozenset((number, 0) for number in range(len(parsed)))), ""
        self._folders: dict[str, tuple[_Level, str]] = {}

    def __bool__(self) -> bool:
        return self._any

    def match(self, path: str, folder: bool = False) -> str:
        """The outermost folder of `path` that matches, else `path` if it does, else ""."""
        parent, _, name = path.rpartition("/")
        level, matched = self._folders.get(parent) or self._enter(parent)
        if matched:
            return matched
        found = level.last_match[folder](f"{name}/")
        return path if found and found.lastindex else ""

    def names(self, path: str, folder: bool = False) -> bool:
        """Whether `path` itself matches, whatever its folders do."""
        parent, _, name = path.rpartition("/")
        level, _ = self._folders.get(parent) or self._enter(parent)
        found = level.last_match[folder](f"{name}/")
        return bool(found and found.lastindex)

    def _enter(self, folder: str) -> tuple[_Level, str]:
        parent = folder.rpartition("/")[0]
        known = self._folders.get(parent) if parent else None
        level, matched = known or self._top
        end = len(parent) if known else -1
        for name in folder[end + 1 :].split("/") if folder else ():
            end += len(name) + 1
            if not matched and (found := level.last_match[True](f"{name}/")) and found.lastindex:
                matched = folder[:end]
            level = self._level(level.inside(name))
        if len(self._folders) >= _KEPT:
            self._folders.clear()
        self._folders[folder] = level, matched
        return level, matched
