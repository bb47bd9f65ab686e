"""Apache Spark from the pyspark package: a standalone master with its workers, and a Spark Connect server."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

from tests.services.process import HOST, free_ports, wait_until

HOME = Path(find_spec("pyspark").origin).parent
SUBMIT = str(HOME / "bin" / "spark-submit")

_QUICK_JVM = "-XX:+UseSerialGC -XX:TieredStopAtLevel=1"
_DEFAULTS = {
    "spark.ui.enabled": "false",
    "spark.master.rest.enabled": "false",
    "spark.driver.host": HOST,
    "spark.driver.bindAddress": HOST,
    "spark.connect.grpc.binding.address": HOST,
    "spark.driver.extraJavaOptions": _QUICK_JVM,
    "spark.executor.extraJavaOptions": _QUICK_JVM,
    "spark.executor.memory": "512m",
    "spark.eventLog.enabled": "true",  # It has all that the UI would show.
    "spark.eventLog.compress": "false",
    "spark.sql.shuffle.partitions": "4",
    "spark.sql.adaptive.coalescePartitions.enabled": "false",
    "spark.sql.files.maxPartitionBytes": "100k",
}


class Spark:
    """Servers that write everything under `folder`. A client needs `environment` too."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.servers = folder, {}
        (folder / "events").mkdir()
        defaults = _DEFAULTS | {"spark.eventLog.dir": folder / "events", "spark.local.dir": folder}
        (folder / "spark-defaults.conf").write_text("".join(f"{key} {value}\n" for key, value in defaults.items()))
        self.environment = {
            "SPARK_HOME": str(HOME),
            "SPARK_CONF_DIR": str(folder),
            "SPARK_LOCAL_IP": HOST,  # Each server's pages bind to it too.
            "SPARK_DAEMON_JAVA_OPTS": _QUICK_JVM,
            "PYSPARK_PYTHON": sys.executable,
        }

    def start_master(self) -> None:
        (port,) = free_ports(1)
        self.master = f"spark://{HOST}:{port}"
        self._start_class("master", "master.Master", "--port", port)
        self._wait("master", "New state: ALIVE")

    def start_workers(self, *names: str) -> None:
        """A task finds its worker's name in the variable WORKER."""
        for name in names:
            options = "--cores", 1, "--memory", "1g", "--work-dir", self.folder / name
            self._start_class(name, "worker.Worker", *options, self.master)
        for name in names:
            self._wait(name, "Successfully registered")

    def start_connect(self, *settings: str, master: str = "local[2,2]") -> str:
        (port,) = free_ports(1)
        server = "org.apache.spark.sql.connect.service.SparkConnectServer"
        options = ["--master", master, "--conf", f"spark.connect.grpc.binding.port={port}"]
        options += [word for setting in settings for word in ("--conf", setting)]
        self._start("connect", [SUBMIT, "--class", server, *options])
        self._wait("connect", "Spark Connect server started")
        return f"sc://{HOST}:{port}"

    def kill(self, name: str) -> None:
        """Kill a server and its executors. Their Python processes end when they lose them."""
        server = self.servers.pop(name)
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()

    def logs(self) -> str:
        """Return the event logs, and what the servers and executors have printed."""
        paths = [*self.folder.glob("*.log"), *self.folder.glob("events/*/events*"), *self.folder.glob("*/app-*/*/std*")]
        return "".join(path.read_text(errors="replace") for path in paths)

    def _start_class(self, name: str, main: str, *options: object) -> None:
        command = [HOME / "bin" / "spark-class", f"org.apache.spark.deploy.{main}", "--host", HOST, "--webui-port", 0]
        self._start(name, list(map(str, [*command, *options])))

    def _start(self, name: str, command: list[str]) -> None:
        with (self.folder / f"{name}.log").open("wb") as log:
            self.servers[name] = subprocess.Popen(
                command,
                cwd=self.folder,
                env=os.environ | self.environment | {"WORKER": name},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _wait(self, name: str, ready: str) -> None:
        log, server = self.folder / f"{name}.log", self.servers[name]
        wait_until(lambda: ready in log.read_text(errors="replace") or server.poll() is not None, name, 280)
        if server.poll() is not None:
            raise RuntimeError(f"Spark's {name} did not start:\n{log.read_text(errors='replace')[-4000:]}")


@contextmanager
def spark_servers(folder: Path) -> Iterator[Spark]:
    spark = Spark(folder)
    try:
        yield spark
    finally:
        for name in list(spark.servers):
            spark.kill(name)
