import pytest

from realm.testing.conformance import SandboxConformance


class TestFresh(SandboxConformance):
    @pytest.fixture
    def settings(self):
        return 'driver = "fresh"\ndrivers.fresh.allow_root = true'
