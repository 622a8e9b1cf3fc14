"""Finds the files that patterns hid in Realm 0.1, and do not name with gitignore's meaning."""

import fnmatch
import json
import re
from collections.abc import Iterable

from realm.policy import patterns
from realm.policy.patterns import Patterns
from realm.policy.rules import Rules
from realm.text import abbreviate

_MAX_ENTRIES = 20


def _as_before(given: Iterable[str]) -> re.Pattern[str]:
    """`*` matched a slash too, `**/` at least one folder, and `!` and `\\` only themselves."""
    parts = []
    for one in given:
        pattern = re.sub(r"^\./", "/", one).rstrip("/")
        anywhere = "" if "/" in pattern and not pattern.startswith("**/") else "(?s:.*/)?"
        pattern = pattern.removeprefix("**/").lstrip("/")
        parts.append(anywhere + fnmatch.translate(f"{pattern}/*"))
    return re.compile("|".join(parts) or "(?!)")


class Uncovered:
    """Paths are relative to the workspace."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._hid = _as_before(rules.hide).match
        self._exposed = _as_before(rules.expose).match
        self._expose = Patterns(rules.expose)

    def was_named(self, path: str) -> bool:
        return self._hid(f"{path}/") is not None

    def includes(self, path: str) -> bool:
        rules = self._rules
        if rules.is_secret(path):
            was_open = self._exposed(f"{path}/") or patterns.for_file(path) in rules.expose
            return rules.is_exposed(path) and not was_open
        return self.was_named(path) and not self._exposed(f"{path}/")

    def notice(self, paths: list[str], file: str) -> str:
        """Says what to add to `file` to name them again."""
        wider = [
            (pattern, Patterns([pattern]))
            for one in self._rules.hide
            if not one.startswith("!")
            for pattern in patterns.valid([one, re.sub(r"/(?=[^/]+/?$)", "/**/", one)])
        ]
        entries: dict[tuple[str, str], None] = {}
        told = []
        for path in paths:
            if len(entries) >= _MAX_ENTRIES:
                break
            told.append(path)
            if not self._rules.is_secret(path):
                fitting = (pattern for pattern, matcher in wider if matcher.match(path))
                entries["hide", next(fitting, patterns.for_file(path))] = None
            if exposed := self._expose.match(path):
                entries["expose", f"!{patterns.for_file(exposed)}"] = None
        lines = [
            f"{key} = {json.dumps(listed, ensure_ascii=False)}"
            for key in ("hide", "expose")
            if (listed := [pattern for name, pattern in entries if name == key])
        ]
        return (
            f"patterns now work as in .gitignore, and no longer name {abbreviate(told)}, which "
            f"stays hidden; to hide new files like that too, add {' and '.join(lines)} under "
            f"[files] in {file}"
        )
