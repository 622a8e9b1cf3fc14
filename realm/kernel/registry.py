"""Finds plugins through entry points. Only the one that is asked for is ever imported."""

import difflib
import importlib
import logging
import os
import sys
from functools import lru_cache
from importlib.metadata import EntryPoint, EntryPoints, distributions
from typing import Any, cast

from stevedore import NamedExtensionManager

from realm.kernel import errors
from realm.kernel.errors import RealmError

log = logging.getLogger(__name__)
# Outside the daemon there is no log, and a traceback must not reach the terminal instead.
log.addHandler(logging.NullHandler())


def _path_stamps() -> tuple[tuple[str, int], ...]:
    """Installing or removing a package changes the folder that holds it."""
    return tuple((one, os.stat(one).st_mtime_ns) for one in sys.path if os.path.exists(one))


@lru_cache(maxsize=1)
def _installed(_stamps: object) -> EntryPoints:
    """One package whose list is not valid must not hide the others'."""
    found: dict[str, EntryPoints] = {}
    for package in distributions():
        try:
            points = package.entry_points
        except ValueError as error:
            log.warning("the entry points of %s are not valid: %s", package.name, error)
            continue
        if points:
            found.setdefault(package.name, points)
    return EntryPoints(point for points in found.values() for point in points)


class _Loader(NamedExtensionManager[Any]):
    def __init__(self, point: EntryPoint) -> None:
        self._point = point
        super().__init__(point.group, [point.name], on_load_failure_callback=self._reraise)

    def list_entry_points(self) -> list[EntryPoint]:
        # stevedore's own list is cached for good, and in a file outside Realm's folders.
        return [self._point]

    @staticmethod
    def _reraise(_manager: object, _point: EntryPoint, error: BaseException) -> None:
        raise error


class Group[T]:
    """An entry-point group whose members are subclasses, or instances, of `port`."""

    def __init__(self, name: str, noun: str, port: type, *, instances: bool = False) -> None:
        self.name = name
        self.noun = noun
        self._port = port
        self._instances = instances
        self._loaded: dict[str, T] = {}

    def points(self) -> list[EntryPoint]:
        return sorted(
            _installed(_path_stamps()).select(group=self.name), key=lambda point: point.name
        )

    def names(self) -> list[str]:
        return sorted({point.name for point in self.points()})

    def load(self, name: str) -> T:
        if name not in self._loaded:
            self._loaded[name] = self._import(self._find(name))
        return self._loaded[name]

    def _find(self, name: str) -> EntryPoint:
        found = [point for point in self.points() if point.name == name]
        if not found:
            near = difflib.get_close_matches(name.lower(), self.names(), n=1)
            raise RealmError(
                errors.PLUGIN_NOT_FOUND,
                f"no {self.noun} called {name!r} is installed",
                f"did you mean {near[0]!r}?" if near else "`realm drivers` lists what is",
            )
        if len(found) > 1:
            raise RealmError(
                errors.PLUGIN_BROKEN,
                f"{' and '.join(map(package_of, found))} both offer a {self.noun} called {name!r}",
                "uninstall one of them",
            )
        return found[0]

    def _import(self, point: EntryPoint) -> T:
        try:
            # A long-lived daemon must see a package that was installed after it started.
            importlib.invalidate_caches()
            plugin: Any = _Loader(point)[point.name].plugin
            if not (isinstance if self._instances else issubclass)(plugin, self._port):
                raise TypeError(f"{point.value} is not a {self._port.__name__}")
        except (Exception, SystemExit) as error:
            log.error("cannot load %s", point, exc_info=error)
            raise RealmError(
                errors.PLUGIN_BROKEN,
                f"the {self.noun} {point.name!r} does not load: {type(error).__name__}: {error}",
                f"upgrade or uninstall {package_of(point)}, then run `realm down --all`",
            ) from error
        return cast(T, plugin)


def packages() -> frozenset[str]:
    """Those that hold a plugin, Realm's own among them."""
    ours = (point for point in _installed(_path_stamps()) if point.group.startswith("realm."))
    return frozenset(map(package_of, {point.dist: point for point in ours}.values()))


def package_of(point: EntryPoint) -> str:
    return point.dist.name if point.dist else point.module
