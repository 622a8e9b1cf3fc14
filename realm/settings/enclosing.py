"""What a workspace takes from the projects that it lies in: their restrictions, and no grant."""

from collections.abc import Collection, Iterator
from typing import Any

from realm.settings.model import Settings


def restrictions(
    inner: Settings, outer: Settings, set_inside: Collection[tuple[str, ...]]
) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each key for which the outer value goes before the inner, with that value.

    `set_inside` are the keys that the inner workspace's own files set.
    """
    if not outer.shell:
        yield ("shell",), False
    if outer.mode == "fail-closed":
        yield ("mode",), outer.mode
    in_force = inner.limits.with_defaults()
    for name, limit in outer.limits.given().items():
        if limit <= in_force.get(name, limit):
            yield ("limits", name), limit
    yield ("driver",), outer.driver
    if outer.runtime != "none" or ("runtime",) not in set_inside:
        yield ("runtime",), outer.runtime
    for name in {outer.driver, outer.runtime} & outer.drivers.keys():
        yield ("drivers", name), outer.drivers[name]
