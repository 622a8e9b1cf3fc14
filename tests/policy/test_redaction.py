import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from realm.policy import redaction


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
        'password="hunter2 ' + "x" * 9000 + '"',
        # So much is redacted that what lies at the cut would fit again.
        f"token={'x' * 5095} ://me:hunter2-and-more-and-more@x",
        ["--" + "x" * 9000 + "-token", "hunter2"],
        {"x" * 9000 + "_token": "hunter2"},
    ],
)
def test_credentials_are_redacted(text):
    assert "hunter2" not in str(redaction.redacted(text))


def test_ordinary_commands_are_left_alone():
    argv = ["pytest", "-k", "token", "tests/test_password.py::test_x", "-u", "https://a.b/c@d"]
    assert redaction.words(argv) == argv


def test_only_the_secret_part_goes():
    argv = ["A_KEY=one make", "a private-value b", "x://me:two@db", "--token", "three", "last"]
    assert " ".join(redaction.words(argv, ["private-value"])) == (
        "A_KEY=[redacted] make a [redacted] b x://[redacted]@db --token [redacted] last"
    )


@pytest.mark.parametrize(
    ("data", "values"),
    [
        ("x" * (redaction.MAX_TEXT - 3) + "Z" * 9000, ["Z" * 9000]),
        (["\x01" * 2700 + "Z" * 50] * 9, ["Z" * 50]),
        ("abcdefghZZZ", ["abcdefgh", "abcdefghZZZ"]),
        ("abcdefghijZZ", ["abcdefgh", "efghijZZ"]),
        ({"ZZZZZZZZ": 1}, ["ZZZZZZZZ"]),
        (["x" * 1000, "ZZZZZZZZ"], [*(f"xxxxxxxx{n}" for n in range(30_000)), "ZZZZZZZZ"]),
        ("ZZZZZZZZ", [*map(str, range(200_000)), "ZZZZZZZZ"]),
    ],
    ids=["cut", "full", "nested", "overlapping", "key", "too alike", "too many"],
)
def test_no_bound_shows_a_part_of_a_private_value(data, values):
    assert "Z" not in json.dumps(redaction.redacted(data, values))


def test_many_variables_do_not_hide_an_ordinary_command():
    values = [f"value-{number:09}" for number in range(30_000)]
    assert redaction.words(["x" * 1000, values[-1]], values) == ["x" * 1000, redaction.MARK]


def test_the_work_does_not_grow_with_arguments_times_variables():
    comparisons = 0

    class Counted(str):
        def startswith(self, *arguments):
            nonlocal comparisons
            comparisons += 1
            assert comparisons <= 100_000
            return super().startswith(*arguments)

    redaction.words([Counted("x" * 1000)] * 256, [f"xxxxxxxx{n}" for n in range(30_000)])
    assert comparisons


TEXTS = st.builds(
    str.__mul__, st.sampled_from(["x", "\x01", "😀", "_key=a "]), st.sampled_from([0, 9, 700, 9000])
)
DATA = st.recursive(
    TEXTS | st.sampled_from([None, 1.5, 1 << 9000, b"x", [], {}]),
    lambda inner: (
        st.builds(list.__mul__, st.lists(inner, max_size=3), st.sampled_from([1, 300]))
        | st.dictionaries(TEXTS, inner)
        | inner.map(lambda one: dict.fromkeys(map(str, range(300)), one))
    ),
)


@given(DATA)
def test_the_result_is_bounded_after_escaping(data):
    shown = json.dumps(redaction.redacted(data), separators=(",", ":"))
    assert len(shown) <= redaction.MAX_BYTES
