"""Reads JSON with comments and trailing commas, and rewrites only the values that have changed."""

import json
import re
from typing import Any, NamedTuple

_STRING = r'"(?:[^"\\]|\\.)*"'
_COMMENT = re.compile(rf"({_STRING})|//[^\r\n]*|/\*.*?\*/", re.DOTALL)
_LAST_COMMA = re.compile(rf"({_STRING}|[\[{{,]\s*,)|,(?=\s*[\]}}])")
_BETWEEN = re.compile(r"[\s,:]*")
_TO_LINE_END = re.compile(r"[ \t]*(?=[\r\n])")


class _Item(NamedTuple):
    """Where a member of an object, or an element of an array, lies in the text."""

    key: str | None
    value: Any
    start: int
    value_start: int
    end: int


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(table := dict(pairs)) < len(pairs):
        raise ValueError("a key is there twice")
    return table


def _blanked(pattern: re.Pattern[str], text: str) -> str:
    """Spaces take the place of what is removed, so that every position stays true."""
    return pattern.sub(lambda found: found[1] or re.sub(r"[^\r\n]", " ", found[0]), text)


def _plain(text: str) -> str:
    return _blanked(_LAST_COMMA, _blanked(_COMMENT, text))


def is_plain(text: str) -> bool:
    return _plain(text) == text


def loads(text: str) -> Any:
    """An empty text is an empty object. Raises `ValueError`."""
    plain = _plain(text)
    return json.loads(plain, object_pairs_hook=_unique) if plain.strip() else {}


def rewritten(text: str, value: Any) -> str:
    """`text`, changed so that it holds `value`. Every comment outside a removed value stays."""
    if not _blanked(_COMMENT, text).strip():
        text = f"{text.rstrip()}\n{{}}\n".lstrip()
    # Each pass makes one change, since that moves all that follows it.
    while repr(old := loads(text)) != repr(value):
        text = _Text(text).closer(old, value)
    return text


class _Text:
    def __init__(self, text: str) -> None:
        self._text = text
        self._code = _blanked(_COMMENT, text)
        self._plain = _plain(text)
        indent = re.search(r'^([ \t]+)"', self._code, re.MULTILINE)
        self._unit = indent[1] if indent else "  "

    def closer(self, old: Any, new: Any) -> str:
        start = len(self._code) - len(self._code.lstrip())
        return self._changed(_Item(None, old, start, start, len(self._code.rstrip())), new)

    def _changed(self, holder: _Item, new: Any) -> str:
        if type(holder.value) is not type(new) or not isinstance(new, dict | list):
            written = self._dumps(new, self._margin(holder.start))
            return self._text[: holder.value_start] + written + self._text[holder.end :]
        items = self._items(holder)
        wanted = list(new.items()) if isinstance(new, dict) else [(None, one) for one in new]
        for item, (key, value) in zip(items, wanted, strict=False):
            if item.key != key or (key is None and repr(item.value) != repr(value)):
                return self._without(item, items)
            if repr(item.value) != repr(value):
                return self._changed(item, value)
        if len(items) > len(wanted):
            return self._without(items[-1], items)
        return self._with(holder, items, *wanted[len(items)])

    def _items(self, holder: _Item) -> list[_Item]:
        decode, items, end = json.JSONDecoder().raw_decode, [], holder.value_start + 1
        for _ in holder.value:
            key, start = None, self._next(end)
            if isinstance(holder.value, dict):
                key, end = decode(self._plain, start)
            value, end = decode(self._plain, value_start := self._next(end))
            items.append(_Item(key, value, start, value_start, end))
        return items

    def _next(self, at: int) -> int:
        between = _BETWEEN.match(self._plain, at)
        return between.end() if between else at

    def _comma_after(self, item: _Item) -> int | None:
        at = self._code.find(",", item.end, self._next(item.end))
        return None if at < 0 else at

    def _margin(self, at: int) -> str:
        line = self._text[self._text.rfind("\n", 0, at) + 1 : at]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def _dumps(self, value: Any, margin: str) -> str:
        return json.dumps(value, indent=self._unit, ensure_ascii=False).replace("\n", f"\n{margin}")

    def _without(self, item: _Item, items: list[_Item]) -> str:
        text, start, end = self._text, item.start, item.end
        comma = self._comma_after(item)
        if comma is not None:
            text = text[:comma] + text[comma + 1 :]
        if _TO_LINE_END.match(text, end):
            start = len(text[:start].rstrip(" \t").removesuffix("\n").removesuffix("\r"))
        text = text[:start] + text[end:]
        if comma is None and len(items) > 1 and (comma := self._comma_after(items[-2])):
            text = text[:comma] + text[comma + 1 :]
        return text

    def _with(self, holder: _Item, items: list[_Item], key: str | None, value: Any) -> str:
        text, outer = self._text, self._margin(holder.start)
        margin = outer + self._unit
        name = "" if key is None else f"{json.dumps(key, ensure_ascii=False)}: "
        # After any comment, which belongs to the item before.
        at = len(text[: holder.end - 1].rstrip())
        closing = "" if "\n" in text[at : holder.end] else f"\n{outer}"
        has_last_comma = bool(items) and self._comma_after(items[-1]) is not None
        added = f"\n{margin}{name}{self._dumps(value, margin)}{',' * has_last_comma}{closing}"
        text = text[:at] + added + text[at:]
        if items and not has_last_comma:
            text = f"{text[: items[-1].end]},{text[items[-1].end :]}"
        return text
