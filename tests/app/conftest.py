import pytest

from tests.app.apps import KEY, Folder, Provider


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_KEY", KEY)
    with Provider() as provider:
        yield Folder(tmp_path, provider)
