import pytest
import trio

from realm.audit import chain, reader, writer
from realm.kernel.errors import RealmError


async def write(folder, count):
    async with trio.open_nursery() as tasks:
        audit = writer.Audit(folder, tasks)
        for number in range(count):
            audit.require("test", number=number)
        audit.close()
        tasks.cancel_scope.cancel()


@pytest.mark.parametrize(
    "tamper",
    [
        lambda lines: [lines[0].replace(b'"number":0', b'"number":9'), *lines[1:]],
        lambda lines: lines[1:],
        lambda lines: lines[:2] + lines[3:],
        lambda lines: lines[:-1],
        lambda lines: [],
        lambda lines: [lines[0], lines[2], lines[1], *lines[3:]],
        lambda lines: [*lines, lines[-1]],
        lambda lines: [*lines[:-2], lines[-2][:20]],
    ],
)
async def test_tampering_is_found_and_stays_on_record(tmp_path, tamper):
    await write(tmp_path, 5)
    (file,) = chain.files(tmp_path)
    file.write_bytes(b"".join(tamper(file.read_bytes().splitlines(keepends=True))))
    for _ in range(2):
        with pytest.raises(RealmError, match="AUDIT_BROKEN"):
            chain.verify(tmp_path)
        await write(tmp_path, 1)


def with_field(number, text):
    def garble(head):
        fields = head.read_text().split(" ")
        fields[number] = text
        head.write_text(" ".join(fields))

    return garble


@pytest.mark.parametrize("kept_bytes", [0, 400, None])
@pytest.mark.parametrize(
    "damage",
    [
        lambda head: head.unlink(),
        lambda head: head.write_bytes(b""),
        lambda head: head.write_bytes(b"\xff" * 5000),
        lambda head: head.write_text("1 1 0 x 0 x y"),
        with_field(1, "9" * 16),
        with_field(2, f"{1:016}"),
        with_field(3, "a" * 64),
    ],
)
async def test_a_damaged_head_stays_on_record(tmp_path, damage, kept_bytes):
    await write(tmp_path, 5)
    (file,) = chain.files(tmp_path)
    file.write_bytes(file.read_bytes()[:kept_bytes])
    damage(tmp_path / chain.HEAD)
    for _ in range(3):
        with pytest.raises(RealmError, match="AUDIT_BROKEN"):
            chain.verify(tmp_path)
        await write(tmp_path, 1)
    assert [one["event"] for one in reader.latest(tmp_path, 3)] == ["test"] * 3


async def test_a_log_that_a_full_disk_kept_from_starting_is_whole(tmp_path):
    (tmp_path / chain.HEAD).touch()
    await write(tmp_path, 1)
    assert chain.verify(tmp_path)["records"] == 1


async def test_a_line_is_bounded_whatever_it_is_given(tmp_path, nursery):
    audit = writer.Audit(tmp_path, nursery)
    audit.require("denial", reason="\x01" * 10**6, params={"argv": ["é" * 4000] * 250}, code="X")
    audit.close()
    assert chain.files(tmp_path)[0].stat().st_size <= writer.LINE_BYTES
    assert reader.latest(tmp_path, 1)[0]["code"] == "X"


@pytest.mark.parametrize(("cut", "more", "whole"), [(30, b"", 4), (0, b'{"seq":6,"at', 5)])
async def test_a_torn_tail_is_accepted_and_mended(tmp_path, cut, more, whole):
    await write(tmp_path, 5)
    (file,) = chain.files(tmp_path)
    file.write_bytes(file.read_bytes()[: -cut or None] + more)
    assert chain.verify(tmp_path) == {"ok": True, "records": whole, "torn": True}
    await write(tmp_path, 1)
    assert chain.verify(tmp_path) == {"ok": True, "records": whole + 2, "torn": False}


async def test_rotation_bounds_the_log_and_keeps_the_chain(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "FILE_BYTES", 1000)
    await write(tmp_path, 100)
    files = chain.files(tmp_path)
    assert len(files) == writer.KEPT_FILES
    assert chain.verify(tmp_path)["records"] == 101 - int(files[0].stem)
    assert [one["number"] for one in reader.latest(tmp_path, 12)] == list(range(88, 100))
    files[0].unlink()
    with pytest.raises(RealmError, match="missing"):
        chain.verify(tmp_path)
