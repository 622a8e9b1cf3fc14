"""git's config format: read as git reads it, and changed without touching any other line."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

#: Section, subsection and name. The first and last are in lower case.
Key = tuple[str, str | None, str]
Values = dict[Key, list[str]]
HOOKS_PATH = ("core", None, "hookspath")

_TOKEN = re.compile(
    r"""(?P<blank>[ \t\r]*(?:[#;][^\n]*)?(?:\n|\Z))
    |[ \t\r]*\[(?!\])(?P<section>[A-Za-z0-9.-]*)
        (?:[ \t\r]+"(?P<sub>(?>(?:[^"\\\n\0]+|\\[^\n\0])*))")?\]
        (?:[ \t\r]*\n)?
    |[ \t\r]*(?P<name>[A-Za-z][A-Za-z0-9-]*)[ \t]*
        (?:=(?P<value>(?>(?:[^"\\\n#;]+|\\\r?\n|\\.|"(?>(?:[^"\\\n]+|\\\r?\n|\\.)*)")*))
        (?:[#;][^\n]*)?|\r?)
        (?:\n|\Z)""",
    re.VERBOSE,
)
_PIECE = re.compile(r'\\\r?\n|\\.|"|[ \t\r]|[^\\" \t\r]+')
_ESCAPES = {"\\n": "\n", "\\t": "\t", "\\b": "\b", "\\\\": "\\", '\\"': '"'}
_QUOTING = str.maketrans({plain: escaped for escaped, plain in _ESCAPES.items()})


class _Line(NamedTuple):
    text: str
    section: tuple[str, str | None]
    #: "[" for a header, and "" for a comment or a blank line.
    name: str = ""
    value: str = ""


def _unquote(raw: str) -> str:
    value, spaces, quoted = "", "", False
    for piece in _PIECE.findall(raw):
        if piece in " \t\r" and not quoted:
            spaces += piece if value else ""
            continue
        value, spaces = value + spaces, ""
        if piece == '"':
            quoted = not quoted
        elif not piece.endswith("\n"):
            value += _ESCAPES[piece] if piece[0] == "\\" else piece
    return value.partition("\0")[0]


def _lines(data: bytes) -> Iterator[_Line]:
    text, at = data.decode("utf-8-sig", "surrogateescape"), 0
    # To git, the end of the file ends a line, even after a backslash.
    text += "\n" * text.endswith("\\")
    section: tuple[str, str | None] = ("", None)
    while at < len(text):
        if not (token := _TOKEN.match(text, at)):
            raise ValueError("not a git config file")
        at = token.end()
        if token["section"] is not None:
            name, dot, old_style = token["section"].lower().partition(".")
            given = token["sub"] and re.sub(r"\\(.)", r"\1", token["sub"])
            section = (
                name,
                (old_style if dot else None) if given is None else old_style + dot + given,
            )
            yield _Line(token[0], section, "[")
        elif token["name"]:
            try:
                value = "true" if token["value"] is None else _unquote(token["value"])
            except KeyError:
                raise ValueError("not a git config file") from None
            yield _Line(token[0], section, token["name"].lower(), value)
        else:
            yield _Line(token[0], section)


def entries(data: bytes) -> list[tuple[Key, str]]:
    """In the file's order. Raises ValueError if git could not read it either."""
    lines = (line for line in _lines(data) if line.name not in ("", "["))
    return [((*line.section, line.name), line.value) for line in lines]


def expanded(path: str, home: str, prefixes: Iterable[str] = ("/usr",)) -> list[str]:
    """What git makes of a path in its settings, for each place where git may be installed."""
    path = path.removeprefix(":(optional)")
    if path.startswith("%(prefix)/"):
        return [os.path.join(prefix, path.removeprefix("%(prefix)/")) for prefix in prefixes]
    return [home + path[1:] if f"{path}/".startswith("~/") else os.path.expanduser(path)]


def is_include(key: Key) -> bool:
    """Whatever its condition."""
    return key[0] in ("include", "includeif") and key[2] == "path"


def parse(data: bytes | None) -> Values | None:
    """None if git could not read it either."""
    values: Values = {}
    try:
        for key, value in entries(data or b""):
            values.setdefault(key, []).append(value)
    except ValueError:
        return None
    return None if data is None else values


def _entry(key: Key, value: str) -> _Line:
    text = value.translate(_QUOTING)
    if value != value.strip() or re.search("[#;\r]", value):
        text = f'"{text}"'
    return _Line(f"\t{key[2]} = {text}\n", key[:2], key[2], value)


def _header(section: str, sub: str | None) -> _Line:
    quoted = "" if sub is None else ' "' + re.sub(r'["\\]', r"\\\g<0>", sub) + '"'
    return _Line(f"[{section}{quoted}]\n", (section, sub), "[")


def edit(data: bytes, changes: Mapping[Key, list[str]]) -> bytes:
    """Give each key exactly those values. A section that this empties goes too."""
    if not changes:
        return data
    data += b"\n" * (not data.endswith(b"\n") and bool(data))
    # A last line that is continued would swallow the next.
    lines = list(_lines(data + b"\n" * data.endswith((b"\\\n", b"\\\r\n"))))
    added: dict[tuple[str, str | None], list[_Line]] = {}
    for key, values in changes.items():
        added.setdefault(key[:2], []).extend(_entry(key, value) for value in values)
    lines = [line for line in lines if (*line.section, line.name) not in changes]
    last = {line.section: index for index, line in enumerate(lines) if line.name}
    result = []
    for index, line in enumerate(lines):
        more = added.get(line.section) if last.get(line.section) == index else None
        if line.name != "[" or more != []:
            result += [line, *(more or ())]
    for section, more in added.items():
        if more and section not in last:
            result += [_header(*section), *more]
    return "".join(line.text for line in result).encode(errors="surrogateescape")


def dotted(key: Key) -> str:
    return ".".join(part for part in key if part is not None)
