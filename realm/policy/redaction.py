"""Takes credentials out of what is about to be stored, and bounds its size.

This runs on the daemon's event loop, so its work is bounded too. What it has no time to examine,
it leaves out.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from json.encoder import encode_basestring_ascii
from typing import Any

MARK, CUT = "[redacted]", "[cut]"
#: The size of a whole result, as JSON.
MAX_BYTES = 16 << 10
MAX_TEXT = 4096
MAX_ITEMS = 256
_MAX_DEPTH = 8
# Room for any one item that is not text, or for the note that says how many were left out.
_LEAST_ROOM = 32
# What a field of a dict leaves for each of those after it.
_FIELD_BYTES = 256
# Patterns see this far past a cut, so that it cannot leave half a credential that none matches.
_MARGIN = 1024
# How many private values are taken in, and how often a short one is compared with the text.
_MAX_VALUES = 100_000
_MAX_COMPARISONS = 100_000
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
_LOGIN = re.compile(r"\w+:[^/]")
# Shorter values, such as "1" or "true", would blot out half of every command.
_MIN_VALUE = 8

#: Where a secret starts and ends in a text.
_Span = tuple[int, int]


def redacted(data: Any, values: Collection[str] = ()) -> Any:
    """A copy of `data` that is safe to store. `values` are known to be private."""
    return _Redactor(values).item(data, MAX_BYTES)[0]


def words(argv: list[Any], values: Collection[str] = ()) -> list[Any]:
    return _Redactor(values).sequence(argv, MAX_BYTES)[0]


class _Redactor:
    """Each method gives what to show in `room` bytes of JSON, and how many of them it used."""

    def __init__(self, values: Collection[str]) -> None:
        self._comparisons_left = _MAX_COMPARISONS if len(values) <= _MAX_VALUES else 0
        self._by_start: dict[str, list[str]] = {}
        for value in set(values) if self._comparisons_left else ():
            if len(value) >= _MIN_VALUE:
                self._by_start.setdefault(value[:_MIN_VALUE], []).append(value)

    def item(self, data: Any, room: int, depth: int = 0) -> tuple[Any, int]:
        if isinstance(data, str):
            return self.text(data, room)
        if isinstance(data, dict) and depth < _MAX_DEPTH:
            return self.mapping(data, room, depth)
        if isinstance(data, list | tuple) and depth < _MAX_DEPTH:
            return self.sequence(data, room, depth)
        if isinstance(data, float | None) or (isinstance(data, int) and data.bit_length() <= 64):
            return data, _LEAST_ROOM
        kind = f"[{len(data)} bytes]" if isinstance(data, bytes) else type(data).__name__
        return self.text(kind, room)

    def sequence(self, data: Sequence[Any], room: int, depth: int = 0) -> tuple[list[Any], int]:
        shown, used, before = [], 2, None
        for word in data[:MAX_ITEMS]:
            if (left := room - used - _LEAST_ROOM) < _LEAST_ROOM:
                break
            one, size = self.item(MARK if _is_secret_after(before, word) else word, left, depth + 1)
            shown.append(one)
            used, before = used + size + 1, word
        if more := len(data) - len(shown):
            return [*shown, f"[{more} more]"], used + _LEAST_ROOM - 2
        return shown, used

    def mapping(self, data: dict[Any, Any], room: int, depth: int) -> tuple[dict[str, Any], int]:
        shown, used = {}, 2
        count = min(len(data), MAX_ITEMS, room // (3 * _LEAST_ROOM))
        reserved = min(_FIELD_BYTES, (room - used) // max(count, 1))
        for number, (key, value) in enumerate(islice(data.items(), count), 1):
            name, size = self.text(key if isinstance(key, str) else repr(key), reserved // 2)
            used += size + 2
            # A name that is not shown whole may be that of a secret.
            secret = name.endswith(CUT) or MARK in name or _NAMED.search(name)
            left = room - used - reserved * (count - number)
            shown[name], size = self.item(MARK if secret else value, left, depth + 1)
            used += size
        return shown, used

    def text(self, given: str, room: int) -> tuple[str, int]:
        end = min(len(given), MAX_TEXT, room)
        pieces, at = [], 0
        for start, stop in sorted([*self._private(given, end), *_credentials(given, end)]):
            if start >= at:
                pieces += [given[at:start], MARK]
            at = max(at, stop)
        clean, ending = "".join(pieces) + given[at:end], CUT if max(at, end) < len(given) else ""
        while (size := len(encode_basestring_ascii(clean + ending))) > room:
            clean, ending = clean[: len(clean) * room // size], CUT
        # What was redacted takes no room, but it took time.
        return clean + ending, max(size, end)

    def _private(self, given: str, end: int) -> Iterator[_Span]:
        """The private values that start before `end`, even where they overlap."""
        if not self._by_start and self._comparisons_left > 0:
            return
        for at in range(min(end, len(given) - _MIN_VALUE + 1)):
            for value in self._by_start.get(given[at : at + _MIN_VALUE], ()):
                self._comparisons_left -= 1 + len(value) // 256
                if self._comparisons_left <= 0:
                    break
                if given.startswith(value, at):
                    yield at, at + len(value)
            if self._comparisons_left <= 0:
                yield at, len(given)
                return


def _credentials(given: str, end: int) -> Iterator[_Span]:
    """What looks like a credential, and starts before `end`."""
    if len(given) < 20 and given.isalnum():
        return
    window = given[: end + _MARGIN]
    if len(window) < len(given):
        # A quoted value may close beyond the margin.
        window += "\"'"
    for match in _IN_TEXT.finditer(window):
        start = match.end(match.lastgroup) if match.lastgroup else match.start()
        if start < end:
            yield start, match.end()


def _is_secret_after(option: object, word: object) -> bool:
    if not isinstance(option, str) or option[:1] != "-":
        return False
    if option == "-u":
        return isinstance(word, str) and bool(_LOGIN.match(word, 0, MAX_TEXT + _MARGIN))
    # Only the end of a long name counts.
    return bool(_OPTION.fullmatch(option if len(option) < 64 else "--" + option[-32:]))
