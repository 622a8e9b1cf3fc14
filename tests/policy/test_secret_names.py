import time

import pytest

from realm.policy.secrets import has_secret_name


@pytest.mark.parametrize(
    "name", [".env.swp", "..npmrc.swp", ".id_rsa.swp", "#.netrc#", "..id_rsa.swp.swp", "a.key.bak~"]
)
def test_an_editors_copy_of_a_secret_is_one(name):
    assert has_secret_name(name)


@pytest.mark.parametrize("name", [".main.py.swp", "xxid_rsa.swp", ".id_rsa~", ".swp", "~"])
def test_a_copy_of_another_file_is_none(name):
    assert not has_secret_name(name)


def test_the_time_does_not_double_with_each_ending():
    started = time.process_time()
    assert not has_secret_name("." * 21 + "a" + ".swp" * 21)
    assert time.process_time() - started < 0.1
    assert has_secret_name("." * 49 + "id_rsa" + ".swp" * 49)
