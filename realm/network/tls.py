"""Reads the server names from the first bytes of a connection, if those are a TLS ClientHello."""

MAX_BYTES = 1 << 16
_HANDSHAKE, _CLIENT_HELLO = 22, 1
_RECORD_TYPES = range(20, 25)
_SERVER_NAME = b"\0\0"


class Incomplete(Exception):
    """More bytes are needed to tell."""


class Malformed(Exception):
    """It starts as TLS does, and a server might find a name in it that this cannot."""


def server_names(data: bytes) -> list[str]:
    """There are none in another protocol."""
    if not data or data[0] not in _RECORD_TYPES:
        return []
    if len(data) < 2:
        raise Incomplete
    if data[1] != 3:
        return []
    message, at = b"", 0
    while len(message) < 4 or len(message) < 4 + int.from_bytes(message[1:4]):
        end = at + 5 + int.from_bytes(data[at + 3 : at + 5])
        if data[at : at + 1] not in (b"", bytes([_HANDSHAKE])) or end > MAX_BYTES:
            raise Malformed
        if len(data) < end:
            raise Incomplete
        message, at = message + data[at + 5 : end], end
    if message[0] != _CLIENT_HELLO:
        raise Malformed
    return _names(_field(message[1:], 3)[0])


def _field(data: bytes, size_bytes: int) -> tuple[bytes, bytes]:
    """A field that starts with its size, and what follows it."""
    end = size_bytes + int.from_bytes(data[:size_bytes])
    if len(data) < end:
        raise Malformed
    return data[size_bytes:end], data[end:]


def _names(hello: bytes) -> list[str]:
    # Past the version and the random bytes, then the session, the ciphers and the compressions.
    rest = hello[34:]
    for size_bytes in (1, 2, 1):
        _, rest = _field(rest, size_bytes)
    extensions, names = _field(rest, 2)[0] if rest else b"", []
    while extensions:
        kind, (body, extensions) = extensions[:2], _field(extensions[2:], 2)
        listed = _field(body, 2)[0] if kind == _SERVER_NAME else b""
        while listed:
            name, listed = _field(listed[1:], 2)
            names.append(name.lower().decode("latin-1").removesuffix("."))
    return names
