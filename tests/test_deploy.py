"""What can be checked of the deployment files without a Docker engine."""

import json
import re
import tomllib
from pathlib import Path

from tests.services.kafka_server import POM

ROOT = Path(__file__).resolve().parents[1]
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
    ports = [port for block in re.findall(r"ports:\n((?: +- .+\n)+)", COMPOSE) for port in block.splitlines()]
    assert ports
    assert [port for port in ports if '"127.0.0.1:' not in port] == []


def test_compose_runs_the_kafka_that_is_tested():
    (version,) = re.findall(r"image: apache/kafka:(\S+)", COMPOSE)
    assert f"<version>{version}</version>" in POM.read_text()


def test_redis_as_deployed_survives_a_crash_and_never_evicts(own_redis):
    own_redis.restart(include=ROOT / "deploy" / "redis.conf")
    own_redis.client.set("key", "kept")
    own_redis.restart()
    assert own_redis.client.get("key") == b"kept"
    assert own_redis.client.info()["maxmemory_policy"] == "noeviction"
