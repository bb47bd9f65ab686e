import pytest

from tests.cli.support import clicks, write_job, write_lines
from tests.services.certificates import Certificates


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch, job_name):
    """Work in a folder that holds job.py, and five events in events.jsonl."""
    monkeypatch.chdir(tmp_path)
    write_job(tmp_path / "job.py", job_name)
    write_lines(tmp_path / "events.jsonl", clicks(5))
