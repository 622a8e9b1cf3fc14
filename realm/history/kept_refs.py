"""Keeps the commits reachable that an undo or a restore takes off a branch."""

from collections.abc import Iterable, Mapping

from realm.history import writer
from realm.history.entries import FILE, FOLDER
from realm.history.git_files import OWN_REFS
from realm.history.recorder import Recorder
from realm.history.writer import Move, New, Writer
from realm.kernel import errors
from realm.protocol.results import GitChange
from realm.workspace.tree import ancestors


def wanted(changes: Iterable[GitChange]) -> dict[str, tuple[str, str]]:
    """The git folder and the commit of each ref, by its name."""
    found = {}
    for change in changes:
        if dropped := change["dropped"]:
            label = dropped["ref"].removeprefix("refs/").removeprefix("heads/")
            name = f"{OWN_REFS}undone/{label}-{dropped['commit'][:8]}"
            found[name] = change["git_folder"], dropped["commit"]
    return found


def write(recorder: Recorder, refs: Mapping[str, tuple[str, str]]) -> None:
    """They are part of no checkpoint, so that going further back does not remove them."""
    if not refs:
        return
    moves: dict[str, Move] = {}
    with recorder.tree() as tree:
        for name, (top, commit) in refs.items():
            path = f"{top}/{name}"
            new = dict.fromkeys(ancestors(path), New(FOLDER, 0o755))
            new[path] = New(FILE, 0o644, f"{commit}\n".encode())
            moves |= {one: Move(None, new[one]) for one in new if not tree.lstat(one)}
        outcome = Writer(tree, writer.temporary_name(), durable=True).apply(moves)
    recorder.store.put(recorder.read(path for path in outcome.done if path[0] != "/"))
    for path, error in outcome.failed.items():
        raise errors.from_os_error(error, f"write {path}, so nothing was done")
