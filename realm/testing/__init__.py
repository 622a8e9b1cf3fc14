"""Fakes of the ports, for testing the kernel and whatever is built on it."""

from realm.testing.fakes import FakeBridge, FakeDriver, FakeRuntime, Script

__all__ = ["FakeBridge", "FakeDriver", "FakeRuntime", "Script"]
