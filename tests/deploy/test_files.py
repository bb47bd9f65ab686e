"""What can be checked of the deployment files without a Docker engine, a cluster or a running systemd."""

import json
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import typer
import yaml

from streambird.cli import app
from tests.deploy.stack import DEPLOY, ROOT, services
from tests.services.maven import POMS
from tests.services.process import program
from tests.services.prometheus import promtool

COMPOSE = (ROOT / "docker-compose.yml").read_text()


def instructions(name):
    """The arguments of each such instruction in the Dockerfile."""
    return re.findall(rf"^{name} (.+)$", (ROOT / "deploy" / "Dockerfile").read_text(), re.MULTILINE)


def test_the_image_copies_only_files_that_are_in_its_context():
    sources = {source for line in instructions("COPY") if "--from" not in line for source in line.split()[:-1]}
    assert sources == set(re.findall(r"^!(.+)$", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    assert [source for source in sources if not (ROOT / source).exists()] == []


def test_the_image_runs_the_command_line_and_not_as_root():
    scripts = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]
    assert json.loads(instructions("ENTRYPOINT")[-1])[0] in scripts
    assert int(instructions("USER")[-1]) != 0


def test_ports_are_published_on_loopback_only():
    ports = [port for service in services().values() for port in service.get("ports", [])]
    assert ports
    assert [port for port in ports if not port.startswith("127.0.0.1:")] == []


def test_compose_runs_the_kafka_that_is_tested():
    (version,) = re.findall(r"image: apache/kafka:(\S+)", COMPOSE)
    assert f"<version>{version}</version>" in (POMS / "kafka.xml").read_text()


def test_redis_as_deployed_survives_a_crash_and_never_evicts(own_redis):
    own_redis.restart(include=ROOT / "deploy" / "redis.conf")
    own_redis.client.set("key", "kept")
    own_redis.restart()
    assert own_redis.client.get("key") == b"kept"
    assert own_redis.client.info()["maxmemory_policy"] == "noeviction"


def parse(arguments):
    """The options that the command line makes of these arguments. It raises on any that it does not know."""
    group = typer.main.get_command(app)
    name, command, rest = group.resolve_command(group.make_context("streambird", list(arguments)), list(arguments))
    return command.make_context(name, rest).params


@pytest.mark.services
def test_compose_accepts_the_file():
    subprocess.run([program("docker-compose"), "config", "--quiet"], cwd=ROOT, check=True)


def test_what_compose_mounts_exists():
    sources = [volume.split(":")[0] for service in services().values() for volume in service["volumes"]]
    assert [source for source in sources if source.startswith(".") and not (ROOT / source).exists()] == []


def test_grafana_is_pointed_at_the_dashboard_and_at_prometheus():
    provisioning = DEPLOY / "grafana" / "provisioning"
    (source,) = yaml.safe_load((provisioning / "datasources" / "prometheus.yml").read_text())["datasources"]
    (provider,) = yaml.safe_load((provisioning / "dashboards" / "streambird.yml").read_text())["providers"]
    assert f"./deploy/grafana/dashboards:{provider['options']['path']}:ro" in services()["grafana"]["volumes"]
    assert (
        source["url"].replace("http://prometheus", "--web.listen-address=0.0.0.0")
        in services()["prometheus"]["command"]
    )


@pytest.mark.services
def test_promtool_accepts_the_scrape_configs_and_passes_the_rules():
    folder = DEPLOY / "prometheus"
    promtool("check", "config", "--syntax-only", folder / "prometheus.yml", folder / "kubernetes.yml")
    assert promtool("test", "rules", *folder.glob("*_test.yml")).count("SUCCESS") == 2


def test_every_alert_is_tested_and_explained():
    alerts = re.findall(r"- alert: (\w+)", (DEPLOY / "prometheus" / "alerts.yml").read_text())
    tests = "".join(path.read_text() for path in (DEPLOY / "prometheus").glob("*_test.yml"))
    assert set(re.findall(r"(\w+) fires$", tests, re.MULTILINE)) == set(re.findall(r"(\w+) stays quiet", tests))
    assert set(re.findall(r"(\w+) stays quiet", tests)) == set(alerts)
    assert re.findall(r"^\| `(Streambird\w+)`", (ROOT / "docs" / "operations.md").read_text(), re.MULTILINE) == alerts


@pytest.mark.parametrize("path", sorted((DEPLOY / "kubernetes").iterdir()), ids=lambda path: path.name)
def test_kubernetes_runs_a_valid_command_and_probes_its_port(path):
    (spec,) = [r["spec"] for r in yaml.safe_load_all(path.read_text()) if r["kind"] in ("Deployment", "CronJob")]
    pod = spec.get("jobTemplate", {"spec": spec})["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    options = parse(container["args"])
    listening = options.get("metrics") or options.get("listen")
    assert [f"0.0.0.0:{port['containerPort']}" for port in container.get("ports", [])] == [listening] * bool(listening)
    assert set(re.findall(r"\$\((\w+)\)", " ".join(container["args"]))) <= {item["name"] for item in container["env"]}
    assert pod["securityContext"]["runAsUser"] == int(instructions("USER")[-1])


@pytest.mark.parametrize("path", sorted((DEPLOY / "systemd").glob("*.service")), ids=lambda path: path.name)
def test_systemd_runs_a_valid_command(path):
    variables = dict(re.findall(r"^(\w+)=(.*)", (DEPLOY / "systemd" / "website.env").read_text(), re.MULTILINE))
    (line,) = re.findall(r"^ExecStart=(.*)", path.read_text(), re.MULTILINE)
    _, *arguments = shlex.split(re.sub(r"\$\{(\w+)\}", lambda match: variables[match[1]], line))
    assert path.name == f"streambird-{arguments[0]}@.service"
    assert parse(arguments)


@pytest.mark.services
@pytest.mark.skipif(sys.platform != "linux", reason="systemd is Linux's")
def test_systemd_accepts_the_units(tmp_path):
    units = list((DEPLOY / "systemd").glob("streambird-*"))
    for unit in units:
        (tmp_path / unit.name).write_text(
            unit.read_text().replace("/opt/streambird/bin", str(Path(sys.executable).parent))
        )
    command = [program("systemd-analyze"), "verify", *(tmp_path / unit.name for unit in units)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, [line for line in done.stderr.splitlines() if "streambird-" in line]) == (0, [])
