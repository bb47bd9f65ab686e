from tests.protocol.conftest import events_keep_coming, open_site, set_clock, site  # noqa: F401
