import os
import stat

import pytest

from realm.kernel import atomic
from realm.kernel.errors import RealmError
from realm.kernel.store import Record, Store, new_session_id, owner_of, sandbox_name


def record(session="abc", **more):
    return Record(session=session, workspace="/w", driver="fake", **more)


def test_a_record_comes_back_whole_and_private(tmp_path):
    store = Store(tmp_path / "sessions")
    written = Record(session="abc", workspace="/caf\udce9\n", driver="d", endpoint="unix:/s")
    store.write(written, None)
    assert store.read("abc") == written
    assert stat.S_IMODE((tmp_path / "sessions/abc.json").stat().st_mode) == 0o600
    assert stat.S_IMODE((tmp_path / "sessions").stat().st_mode) == 0o700


def test_a_write_against_a_stale_hash_changes_nothing(tmp_path):
    store = Store(tmp_path)
    first = store.write(record(), None)
    store.write(record(sandbox="one"), first)
    for stale in (first, None):
        with pytest.raises(RealmError, match="LOCK_CONFLICT"):
            store.write(record(sandbox="two"), stale)
    assert store.read("abc").sandbox == "one"


def test_list_goes_by_names_alone(tmp_path):
    assert Store(tmp_path / "absent").list() == []
    for name in ("b.json", "a.json", "UPPER.json", ".tmp1", "c.txt", "x" * 14 + ".json"):
        (tmp_path / name).write_text("corrupt")
    (tmp_path / "folder.json").mkdir()
    (tmp_path / "link.json").symlink_to("a.json")
    os.mkfifo(tmp_path / "fifo.json")
    assert Store(tmp_path).list() == ["a", "b"]


@pytest.mark.parametrize("data", [b"", b"{", b"[]", b"\xff", b'{"session": "a"}', b"[" * 99999])
def test_a_corrupt_record_is_a_coded_error(tmp_path, data):
    (tmp_path / "a.json").write_bytes(data)
    with pytest.raises(RealmError, match="RECORD_CORRUPT"):
        Store(tmp_path).read("a")


@pytest.mark.parametrize("session", ["", "../x", "a/b", "A", "a\n", "-a", "a--b", "x" * 14])
def test_a_bad_id_enters_no_name(tmp_path, session):
    for use in (sandbox_name, Store(tmp_path).delete, Store(tmp_path).read):
        with pytest.raises(RealmError, match="SCHEMA_INVALID"):
            use(session)


def test_ids_carry_the_owner_and_fit_nineteen_characters(tmp_path):
    (tmp_path / "alias").symlink_to(tmp_path)
    owner = owner_of(tmp_path)
    assert owner == owner_of(tmp_path / "alias") != owner_of(tmp_path / "other")
    ids = {new_session_id(owner) for _ in range(50)}
    assert len(ids) == 50
    assert all(one.startswith(owner) and len(sandbox_name(one)) <= 19 for one in ids)


def test_a_failed_write_keeps_the_old_bytes_and_leaves_no_file(tmp_path, monkeypatch):
    (tmp_path / "f").write_bytes(b"old")

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(RealmError, match="DISK_FULL"):
        atomic.write(tmp_path / "f", b"new")
    assert {p.name: p.read_bytes() for p in tmp_path.iterdir()} == {"f": b"old"}
