import pytest
import trio

from realm.audit import chain, reader, redaction, writer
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


@pytest.mark.parametrize(
    "text",
    [
        "API_KEY=hunter2 make",
        "curl -H 'Authorization: Bearer hunter2' x",
        "curl -u me:hunter2 x",
        "login --token hunter2",
        "psql postgres://me:hunter2@db/x",
        '{"password": "a hunter2"}',
        "echo ghp_hunter2hunter2hunter2",
        "x" * (redaction.MAX_TEXT - 15) + " ://me:hunter2-and-more@x",
    ],
)
def test_credentials_are_redacted(text):
    assert "hunter2" not in redaction.text(text)


def test_ordinary_commands_are_left_alone():
    argv = ["pytest", "-k", "token", "tests/test_password.py::test_x", "-u", "https://a.b/c@d"]
    assert redaction.words(argv) == argv
