"""Container images in the settings. A tag can be moved, so only a digest counts."""

import re
from typing import Annotated

from pydantic import AfterValidator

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
