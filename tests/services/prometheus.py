"""Talks to Prometheus, to its promtool, and to what it scrapes."""

import json
import subprocess
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import urlopen

from prometheus_client.parser import text_string_to_metric_families

from tests.services.process import program


def promtool(*arguments: object, text: str | None = None) -> str:
    """Run promtool, which must succeed, and return what it printed."""
    done = subprocess.run([program("promtool"), *map(str, arguments)], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def get(address: str, path: str) -> tuple[int | None, str]:
    """Return the status and the body. The status is None while nothing listens."""
    try:
        with urlopen(f"http://{address}{path}", timeout=60) as response:
            return response.status, response.read().decode()
    except HTTPError as error:
        with error:
            return error.code, error.read().decode()
    except OSError:
        return None, ""


def scrape(address: str, name: str) -> list[tuple[dict[str, str], float]]:
    """Return the labels and value of each such series on a process's /metrics."""
    families = text_string_to_metric_families(get(address, "/metrics")[1])
    return [(sample.labels, sample.value) for family in families for sample in family.samples if sample.name == name]


def ask(address: str, endpoint: str, **parameters: str) -> object:
    """Call a Prometheus' API, which must accept the request."""
    status, body = get(address, f"/api/v1/{endpoint}?{urlencode(parameters)}")
    assert status == 200, f"{parameters}: {body}"
    return json.loads(body)["data"]
