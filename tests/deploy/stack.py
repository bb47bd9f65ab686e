"""Runs the services of docker-compose.yml as plain processes. Only addresses, folders and intervals are changed."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import yaml

from tests.services.process import HOST, free_ports, program

ROOT = Path(__file__).resolve().parents[2]
DEPLOY = ROOT / "deploy"
PORTS = {"stream": 9464, "archive": 9464, "serve": 8000, "prometheus": 9090}


def services(**variables):
    text = (ROOT / "docker-compose.yml").read_text()
    return yaml.safe_load(re.sub(r"\$\{(\w+):-(\w+)\}", lambda m: str(variables.get(m[1], m[2])), text))["services"]


class Stack(ExitStack):
    def __init__(self, folder, kafka, topic, redis_url, **variables):
        super().__init__()
        self.folder, self.topic, self.services = folder, topic, services(**variables)
        self.addresses = {name: f"{HOST}:{port}" for name, port in zip(PORTS, free_ports(len(PORTS)), strict=True)}
        self.hosts = {
            "kafka:19092/example-views": f"{kafka}/{topic}",
            "kafka:19092": kafka,
            "redis://redis:6379": redis_url,
        }
        self.hosts |= {f"{name}:{port}": self.addresses[name] for name, port in PORTS.items()}
        shutil.copytree(DEPLOY, folder / "deploy")
        config = folder / "deploy" / "prometheus" / "prometheus.yml"
        config.write_text(self.translate("prometheus", config.read_text()).replace("15s", "1s"))

    def translate(self, name, text):
        """A service finds only the volumes that it mounts."""
        changes = dict(self.hosts)
        for volume in self.services[name]["volumes"]:
            source, target, *_ = volume.split(":")
            (self.folder / source).mkdir(exist_ok=True)
            changes[target] = str(self.folder / source)
        if name in PORTS:
            changes |= {f"{host}:{PORTS[name]}": self.addresses[name] for host in ("0.0.0.0", HOST)}
        text = re.sub(rf"({'|'.join(map(re.escape, changes))})(?![\w.])", lambda match: changes[match[0]], text)
        assert "0.0.0.0" not in text
        return self.topic if text == "example-views" else text

    def start(self, name):
        service = self.services[name]
        entrypoint = service.get("entrypoint", ["streambird" if "build" in service else program(name)])
        command = [*entrypoint[:1], *(self.translate(name, w) for w in entrypoint[1:] + service.get("command", []))]
        with (self.folder / f"{name}.log").open("wb") as log:
            process = subprocess.Popen(
                command, env=self._environment(name), stdout=log, stderr=log, cwd=self.folder, process_group=0
            )
        self.callback(_end, process)
        return process

    def healthy(self, name):
        command = [self.translate(name, word) for word in self.services[name]["healthcheck"]["test"][1:]]
        return subprocess.run(command, env=self._environment(name), capture_output=True).returncode == 0

    def logs(self):
        return "\n".join(f"{log.name}:\n{log.read_text()[-3000:]}" for log in self.folder.glob("*.log"))

    def _environment(self, name):
        given = {key: self.translate(name, text) for key, text in self.services[name].get("environment", {}).items()}
        return os.environ | given | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


def _end(process):
    """With its children, as in a container."""
    if process.poll() is None:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()
