import pytest

from tests.serve.support import Shop


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """Shared, so only for reading."""
    folder = tmp_path_factory.mktemp("shop")
    return Shop.make(folder).fill(folder)


@pytest.fixture(scope="module")
def http(shop):
    with shop.served() as http:
        yield http
