"""What the dashboard's panels show of made-up series."""

import json
import re
from pathlib import Path

import pytest
import yaml

from tests.services.prometheus import promtool

pytestmark = pytest.mark.services

DEPLOY = Path(__file__).parents[2] / "deploy"
DASHBOARD = json.loads((DEPLOY / "grafana/dashboards/streambird.json").read_text())
PANELS = {panel["title"]: panel for panel in DASHBOARD["panels"]}
TOP = {'streambird_top_value{job_name="a",last="5m"}': 1, 'streambird_top_value{job_name="a",last="1h"}': 9}
ARCHIVER = {'up{job="streambird-archive"}': 1, 'streambird_ready{job="streambird-archive"}': 1}


@pytest.mark.parametrize(
    ("title", "series", "shown"),
    [
        ("Ready", ARCHIVER, {"{}": 1}),
        ("Ready", ARCHIVER | {'up{job="streambird-stream"}': 0}, {"{}": 0}),
        ("Top keys", TOP, {name.removeprefix("streambird_top_value"): value for name, value in TOP.items()}),
    ],
    ids=["all is well", "a daemon is down", "a table is exported for two ranges"],
)
def test_a_panel(tmp_path, title, series, shown):
    expression = PANELS[title]["targets"][0]["expr"].replace("$job_name", "a")
    samples = [{"labels": labels, "value": value} for labels, value in shown.items()]
    case = {
        "interval": "1m",
        "input_series": [{"series": name, "values": str(value)} for name, value in series.items()],
        "promql_expr_test": [{"expr": expression, "exp_samples": samples}],
    }
    (path := tmp_path / "test.yml").write_text(json.dumps({"tests": [case]}))
    assert "SUCCESS" in promtool("test", "rules", path)


def seconds(duration):
    return int(duration[:-1]) * {"s": 1, "m": 60}[duration[-1]]


@pytest.mark.parametrize("name", ["prometheus.yml", "kubernetes.yml"])
def test_every_rate_spans_four_scrapes(name):
    """Grafana's $__rate_interval is at least four times the interval that its data source names, or 15 s."""
    config = yaml.safe_load((DEPLOY / "prometheus" / name).read_text())
    default = config.get("global", {}).get("scrape_interval", "1m")
    slowest = max(seconds(job.get("scrape_interval", default)) for job in config["scrape_configs"])
    (source,) = yaml.safe_load((DEPLOY / "grafana/provisioning/datasources/prometheus.yml").read_text())["datasources"]
    shortest = 4 * min(seconds(source["jsonData"]["timeInterval"]), 15)
    queries = [target["expr"] for panel in PANELS.values() for target in panel.get("targets", [])]
    queries += re.findall(r"(?:rate|increase)\(.*", (DEPLOY / "prometheus" / "alerts.yml").read_text())
    windows = set(re.findall(r"\[(\$__rate_interval|\d+[sm])\]", " ".join(queries)))
    assert "$__rate_interval" in windows
    assert min(shortest, *map(seconds, windows - {"$__rate_interval"})) >= 4 * slowest
