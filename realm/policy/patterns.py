"""Path patterns in the settings."""

import fnmatch
import re
from collections.abc import Iterable


def compiled(patterns: Iterable[str], *, beneath: bool = False) -> re.Pattern[str] | None:
    """As in .gitignore, a pattern with no inner slash matches a name at any depth.

    With `beneath`, one that matches a folder also matches all that is in it.
    """
    parts = []
    for given in patterns:
        pattern = re.sub(r"^\./", "/", given).rstrip("/")
        anywhere = "" if "/" in pattern and not pattern.startswith("**/") else "(?s:.*/)?"
        pattern = pattern.removeprefix("**/")
        for ending in ("", "/*") if beneath else ("",):
            parts.append(anywhere + fnmatch.translate(pattern.lstrip("/") + ending))
    return re.compile("|".join(parts)) if parts else None
