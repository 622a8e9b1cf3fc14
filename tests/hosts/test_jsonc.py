import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from realm_hosts import jsonc

WORDS = st.sampled_from(["a", "b", "é", "//", "/*", '\\"', ",]"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(0, 1) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=8,
)
TABLES = st.dictionaries(WORDS, VALUES, max_size=4)
MINE = """\
// top
{
    "model": "m", // why
    /* "old": 1, */
    "list": [
        1, // one
    ],
    "last": {"a": 1} // the end
}
"""


@given(TABLES, TABLES, st.sampled_from(["\n", ' // ",}\n', "/* ] */", "\r\n"]))
def test_any_value_can_be_rewritten_as_any_other(old, new, gap):
    text = "/* top */" + json.dumps(old, indent=1).replace("\n", gap)
    assert jsonc.loads(text) == old
    result = jsonc.rewritten(text, new)
    assert repr(jsonc.loads(result)) == repr(new) and result.startswith("/* top */")


@given(TABLES, TABLES, st.sampled_from([None, 2]))
def test_plain_json_stays_plain(old, new, indent):
    assert json.loads(jsonc.rewritten(json.dumps(old, indent=indent), new)) == new


def test_comments_stay_where_they_were_through_a_change_and_back():
    old = jsonc.loads(MINE)
    changed = jsonc.rewritten(MINE, old | {"list": [1, 2], "new": True})
    assert changed == MINE.replace("// one", "// one\n        2,").replace(
        " // the end", ', // the end\n    "new": true'
    )
    assert jsonc.rewritten(changed, old) == MINE


@pytest.mark.parametrize("text", ["{,}", "[1,,]", "{} /* open", '{"a": 1, "a": 2}', "{a: 1}"])
def test_what_is_not_json_is_refused(text):
    with pytest.raises(ValueError):
        jsonc.loads(text)
