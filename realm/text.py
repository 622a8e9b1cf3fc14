"""Makes names and messages fit to show: few, and with no control character for a terminal."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sized


def printable(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else _escaped(char) for char in text)


def abbreviate(names: list[str], most: int = 5, *, of: int = 0) -> str:
    """The first few, and how many more there are. `of` is their number, if not all are given."""
    more = max(of, len(names)) - most
    shown = (name if len(name) <= 300 else f"{name[:150]}…{name[-50:]}" for name in names[:most])
    return ", ".join(shown) + (f" and {more} more" if more > 0 else "")


def counted(things: "Sized | int", one: str, many: str = "") -> str:
    number = things if isinstance(things, int) else len(things)
    return f"{number:,} {one if number == 1 else many or f'{one}s'}"


def _escaped(char: str) -> str:
    # Python holds a file name's undecodable byte B as the lone surrogate U+DC00+B.
    if "\udc80" <= char <= "\udcff":
        return f"\\x{ord(char) - 0xDC00:02x}"
    return ascii(char)[1:-1]
