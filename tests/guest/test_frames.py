import socket

from hypothesis import given
from hypothesis import strategies as st

from realm.wire import Channel, pack

MESSAGES = st.lists(st.tuples(st.text(), st.binary(), st.integers()), min_size=1, max_size=5)


@given(MESSAGES, st.integers(1, 50))
def test_messages_arrive_whole_however_the_stream_is_cut(messages, size):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        channel, data, taken = Channel(ours), b"".join(map(pack, messages)), []
        for start in range(0, len(data), size):
            theirs.sendall(data[start : start + size])
            channel.fill()
            taken += iter(channel.take, None)
    assert taken == messages
