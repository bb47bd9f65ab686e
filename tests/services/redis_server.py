"""Redis, alone or as a cluster."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from redis import Redis

from tests.services.certificates import Certificates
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
            command += [f"--{name.replace('_', '-')}", *map(str, value if isinstance(value, list) else [value])]
        self.process = launch(command, self.folder, ready="Ready to accept connections")

    def stop(self) -> None:
        """Crash. Only what `client.save()` or `appendonly="yes"` wrote to disk comes back."""
        self.client.connection_pool.disconnect()
        kill(self.process)

    def restart(self, **settings: object) -> None:
        """Crash and start again."""
        self.stop()
        self.start(**settings)


def tls_settings(certificates: Certificates, port: int) -> dict[str, object]:
    """For a TLS port beside the plain one, which `client` keeps using."""
    return {
        "tls_port": port,
        "tls_cert_file": certificates.server,
        "tls_key_file": certificates.server,
        "tls_ca_cert_file": certificates.authority,
        "tls_auth_clients": "no",
    }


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
def redis_cluster(masters: int = 3, certificates: Certificates | None = None) -> Iterator[list[RedisServer]]:
    """Run a Redis Cluster whose masters share the slots evenly. With `certificates`, each has a TLS port too."""
    ports = free_ports(3 * masters)
    buses = ports[masters : 2 * masters]
    tls = [
        tls_settings(certificates, port) | {"tls_cluster": "yes"} if certificates else {} for port in ports[-masters:]
    ]
    with ExitStack() as stack:
        nodes = [
            stack.enter_context(redis_server(port=port, cluster_port=bus_port, cluster_enabled="yes", **more))
            for port, bus_port, more in zip(ports[:masters], buses, tls, strict=True)
        ]
        for index, node in enumerate(nodes):
            first, last = SLOTS * index // masters, SLOTS * (index + 1) // masters - 1
            node.client.execute_command("CLUSTER", "ADDSLOTSRANGE", first, last)
            node.client.execute_command("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
        for node in nodes[1:]:
            node.client.execute_command("CLUSTER", "MEET", HOST, tls[0].get("tls_port", ports[0]), buses[0])
        wait_until(lambda: all(node.client.cluster("INFO")["cluster_state"] == "ok" for node in nodes), "the cluster")
        yield nodes
