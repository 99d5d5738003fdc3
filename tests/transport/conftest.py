from types import SimpleNamespace

import pytest

from batchwell._transport import retry


@pytest.fixture
def sleeps(monkeypatch):
    """The durations of the sleeps between retries, which only advance a fake clock."""
    durations = []
    monkeypatch.setattr(retry, "time", SimpleNamespace(monotonic=lambda: sum(durations)))
    monkeypatch.setattr(retry, "_sleep_unless_cancelled", durations.append)
    return durations
