"""Redis, alone or as a cluster."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from redis import Redis

from tests.services.process import HOST, free_ports, kill, launch, program, wait_until

SLOTS = 16_384


class RedisServer:
    """A server that a test may stop and restart. Flush or configure it through `client`."""

    def __init__(self, folder: Path, settings: dict[str, object]) -> None:
        self.folder = folder
        self.settings = {"port": free_ports(1)[0], "save": "", **settings, "bind": HOST, "dir": folder}
        self.port = self.settings["port"]
        self.url = f"redis://{HOST}:{self.port}"
        self.client = Redis.from_url(self.url)

    def start(self, **settings: object) -> None:
        """Start on the same port and folder as before, with any changed settings."""
        self.settings |= settings
        command = [program("redis-server")]
        for name, value in self.settings.items():
            command += [f"--{name.replace('_', '-')}", str(value)]
        self.process = launch(command, self.folder, ready="Ready to accept connections")

    def stop(self) -> None:
        """Crash. Only what `client.save()` or `appendonly="yes"` wrote to disk comes back."""
        self.client.connection_pool.disconnect()
        kill(self.process)

    def restart(self, **settings: object) -> None:
        """Crash and start again."""
        self.stop()
        self.start(**settings)


@contextmanager
def redis_server(**settings: object) -> Iterator[RedisServer]:
    """Run an empty Redis. Settings are those of redis.conf, such as `maxmemory_policy="allkeys-lru"`."""
    with TemporaryDirectory(prefix="streambird-redis-") as folder:
        server = RedisServer(Path(folder), settings)
        server.start()
        try:
            yield server
        finally:
            server.stop()


@contextmanager
def redis_cluster(masters: int = 3) -> Iterator[list[RedisServer]]:
    """Run a Redis Cluster whose masters share the slots evenly."""
    ports = free_ports(2 * masters)
    with ExitStack() as stack:
        nodes = [
            stack.enter_context(redis_server(port=port, cluster_port=bus_port, cluster_enabled="yes"))
            for port, bus_port in zip(ports[:masters], ports[masters:], strict=True)
        ]
        for index, node in enumerate(nodes):
            first, last = SLOTS * index // masters, SLOTS * (index + 1) // masters - 1
            node.client.execute_command("CLUSTER", "ADDSLOTSRANGE", first, last)
            node.client.execute_command("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
        for node in nodes[1:]:
            node.client.execute_command("CLUSTER", "MEET", HOST, ports[0], ports[masters])
        wait_until(lambda: all(node.client.cluster("INFO")["cluster_state"] == "ok" for node in nodes), "the cluster")
        yield nodes
