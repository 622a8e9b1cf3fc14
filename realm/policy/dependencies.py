"""Which folders hold dependencies or caches, and no source."""

from collections.abc import Iterable

#: Small, and remade unasked, so each side keeps its own.
CACHES = frozenset({"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"})
NAMES = frozenset({"node_modules", ".tox", ".nox"})
#: A folder that holds one of these is a virtual environment or a build cache.
MARKERS = frozenset({"pyvenv.cfg", "conda-meta", "CACHEDIR.TAG"})


def looks_like_dependencies(name: str, entries: Iterable[str]) -> bool:
    return name in NAMES or not MARKERS.isdisjoint(entries)


def is_package(path: str) -> bool:
    """Of a path in a dependency folder. Tools keep their caches beside the packages."""
    *_, holder, name = path.split("/")
    has_packages = holder in ("node_modules", "site-packages", ".pnpm") or holder.startswith("@")
    return has_packages and not name.startswith(".") and name not in CACHES
