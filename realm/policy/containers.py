"""What container drivers share: images pinned by digest, and checks of what was really made."""

import hashlib
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator

from realm.ports import Context

_PINNED = re.compile(r"[a-zA-Z0-9][\w.:/\[\]-]*@sha256:[0-9a-f]{64}", re.ASCII)


def _pinned(image: str) -> str:
    if not _PINNED.fullmatch(image):
        raise ValueError(
            "pin the image as NAME@sha256:…; to get the pin, run: "
            "podman image inspect --format '{{index .RepoDigests 0}}' NAME:TAG"
        )
    return image


PinnedImage = Annotated[str, AfterValidator(_pinned)]


def digest_of(image: str) -> str:
    return image.rpartition("@")[2]


def is_unicode(text: str) -> bool:
    """False for a name with bytes that are not UTF-8, which JSON and gRPC cannot carry."""
    return not re.search("[\ud800-\udfff]", text)


def files_folder(context: Context, driver: str, endpoint: str) -> Path:
    """Where a driver keeps a folder for each session. It exists only once the endpoint was used."""
    return context.folder / f"{driver}-{hashlib.sha256(os.fsencode(endpoint)).hexdigest()[:8]}"


def unproven(properties: Mapping[str, Callable[[], object]]) -> list[str]:
    """The names of the properties that are false, or that look up a field which is missing."""
    failed = []
    for name, holds in properties.items():
        try:
            proven = holds()
        except KeyError, TypeError, AttributeError:
            proven = False
        if not proven:
            failed.append(name)
    return failed
