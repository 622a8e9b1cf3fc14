"""Names the cause of a TOML syntax error, without quoting a line that may hold a secret."""

import re

#: What the line holds, the cause, and the fix. The first that matches is given.
_CAUSES = (
    (r"\r(?!$)", "ends with a carriage return alone", "save the file with LF or CRLF line ends"),
    (r"^\s*(```|~~~)", "is a Markdown code fence", "remove it, and the one that closes it"),
    (r"^(<{7}|={7}|>{7})", "marks a merge conflict", "resolve the conflict"),
    (r"\0", "has NUL bytes, as UTF-16 text does", "save the file as UTF-8"),
    (
        r"[^\S \t\r]|[\u200b\u2060\ufeff]",
        "has a no-break or invisible space",
        "type the line again with plain spaces",
    ),
    (r"[\u2018\u2019\u201c\u201d]", "has curly quotes", 'write straight ones: "'),
)


def describe(error: Exception, text: str) -> tuple[str, str]:
    """What is wrong, and the fix."""
    # Before Python 3.14, only the message has the line's number.
    if found := re.search(r"\(at line (\d+),", str(error)):
        line = text.split("\n")[int(found[1]) - 1]
        for mark, cause, fix in _CAUSES:
            if re.search(mark, line):
                return f"line {found[1]} {cause}", fix
    return str(error), "correct that line"
