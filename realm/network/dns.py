"""Just enough DNS to answer a sandbox's stub resolver. No query is ever passed on."""

import struct
from typing import NamedTuple

from realm.policy.hosts import NAME

_HEADER = struct.Struct(">HHHHHH")
_A, _INTERNET = 1, 1
_IS_REPLY_OR_NOT_A_QUERY, _RECURSION_DESIRED = 0xF800, 0x100
_REPLY_WITH_RECURSION, _NO_SUCH_NAME = 0x8080, 3
_TTL_SECONDS = 5


class Query(NamedTuple):
    id: int
    flags: int
    question: bytes
    #: In lower case. None if it is no host's name.
    name: str | None
    wants_address: bool


def parse(packet: bytes) -> Query | None:
    try:
        number, flags, questions, *_ = _HEADER.unpack_from(packet)
        labels, at = [], _HEADER.size
        while size := packet[at]:
            if size > 63:
                return None
            labels.append(packet[at + 1 : (at := at + 1 + size)])
        kind = struct.unpack_from(">HH", packet, at + 1)
    except IndexError, struct.error:
        return None
    if flags & _IS_REPLY_OR_NOT_A_QUERY or questions != 1:
        return None
    name = b".".join(labels).lower().decode("latin-1")
    valid = NAME.fullmatch(name) and name.count(".") == len(labels) - 1
    question = packet[_HEADER.size : at + 5]
    return Query(number, flags, question, name if valid else None, kind == (_A, _INTERNET))


def reply(query: Query, address: bytes | None = None, *, exists: bool = True) -> bytes:
    flags = (
        _REPLY_WITH_RECURSION | query.flags & _RECURSION_DESIRED | (0 if exists else _NO_SUCH_NAME)
    )
    # The answer names its owner by pointing back at the question.
    record = struct.pack(">HHHIH", 0xC000 | _HEADER.size, _A, _INTERNET, _TTL_SECONDS, 4)
    answer = record + address if address else b""
    return _HEADER.pack(query.id, flags, 1, bool(address), 0, 0) + query.question + answer
