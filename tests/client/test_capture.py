import pytest

from realm.client.capture import Capture


@pytest.mark.parametrize("step", [1, 3, 100])
@pytest.mark.parametrize(
    ("data", "kept"),
    [
        (b"12345678", b"12345678"),
        (b"123456789", b"1234\n[realm: 1 bytes left out]\n6789"),
        (b"head" + b"." * 99 + b"tail", b"head\n[realm: 99 bytes left out]\ntail"),
    ],
)
def test_long_output_keeps_its_head_and_tail(data, kept, step):
    capture = Capture(8)
    for start in range(0, len(data), step):
        capture.write(data[start : start + step])
    assert (capture.value(), capture.truncated) == (kept, data != kept)
