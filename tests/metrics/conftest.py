from tests.stream.conftest import app, topic  # noqa: F401
