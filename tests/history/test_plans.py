"""A plan's file is there for a guard to look at, so it may come back in any state."""

import json

from hypothesis import given
from hypothesis import strategies as st

from realm.history.store import Cause
from realm.kernel.errors import RealmError

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=4), inner, max_size=2)
    ),
    max_leaves=4,
)
KEYS = ["base", "full", "only", "paths", "paths.a", "paths.a.kind", "paths.a.size", "paths.../b"]


@given(st.sampled_from(KEYS), VALUES)
def test_a_damaged_plan_is_refused_or_seals_what_is_really_there(project, key, value):
    project.edit("echo >>a")
    token, _ = project.recorder.plan([])
    file = project.kept / f"capture-plans/{token}.json"
    table = fields = json.loads(file.read_text())
    *above, last = key.replace("../b", "OUT").split(".")
    for name in above:
        table = table[name]
    table[last.replace("OUT", "../b")] = value
    file.write_text(json.dumps(fields))
    try:
        project.recorder.seal(token, Cause())
    except RealmError as error:
        assert error.code == "PLAN_STALE"
    else:
        assert project.recorder.store.entry("a").size == (project.root / "a").stat().st_size
