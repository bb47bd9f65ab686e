import pytest

from streambird.errors import UsageError
from streambird.metrics import expose


@pytest.mark.parametrize("text", ["localhost", "127.0..1:9464", "http://localhost:9464", "localhost:65536"])
def test_a_wrong_address_is_one_error(text):
    with pytest.raises(UsageError, match="--metrics takes HOST:PORT"):
        expose(text)
