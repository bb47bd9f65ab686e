from tests.online.conftest import app, topic  # noqa: F401
