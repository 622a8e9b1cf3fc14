"""Keeps a command's output in bounded memory."""


class Capture:
    """All of a stream if it fits in `limit` bytes, and otherwise its first and last halves."""

    def __init__(self, limit: int) -> None:
        self._head_size = limit // 2
        self._limit = limit
        self._kept = bytearray()
        self._total = 0

    def write(self, data: bytes) -> None:
        self._total += len(data)
        self._kept += data
        # Trimming only at half as much again keeps the cost linear.
        if len(self._kept) > self._limit * 3 // 2:
            self._trim()

    def _trim(self) -> None:
        del self._kept[self._head_size : self._head_size + max(0, len(self._kept) - self._limit)]

    @property
    def truncated(self) -> bool:
        return self._total > self._limit

    def value(self) -> bytes:
        if self.truncated:
            self._trim()
            gap = f"\n[realm: {self._total - self._limit} bytes left out]\n".encode()
            return bytes(self._kept[: self._head_size] + gap + self._kept[self._head_size :])
        return bytes(self._kept)
