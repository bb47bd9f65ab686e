"""A Redis Cluster of three masters with a replica each, which clients and replicas reach only through a proxy."""

from contextlib import ExitStack, contextmanager

from redis.crc import key_slot

from tests.online.proxy import Proxy
from tests.services.process import HOST, free_ports, wait_until
from tests.services.redis_server import SLOTS, redis_server

MASTERS = 3
SETTINGS = {
    "cluster_enabled": "yes",
    "cluster_replica_no_failover": "yes",  # A busy machine must not add failovers of its own.
    "cluster_allow_replica_migration": "no",
    "repl_diskless_sync_delay": 0,
}


def ask(node, *command):
    """The plain reply to a CLUSTER command."""
    return node.client.execute_command("CLUSTER", *command)


def errors(node, *kinds):
    """How many requests the node has answered with these errors."""
    stats = node.client.info("errorstats")
    return sum(stats.get(f"errorstat_{kind}", {"count": 0})["count"] for kind in kinds)


class Cluster:
    def __init__(self, nodes, proxy):
        self.nodes, self.proxy = nodes, proxy
        self.ids = {node: ask(node, "MYID") for node in nodes}
        self.url = f"redis+cluster://{HOST}:{nodes[0].settings['cluster_announce_port']}"

    def masters(self):
        return [node for node in self.nodes if node.client.info("replication")["role"] == "master"]

    def home(self, key):
        """A key's slot, master and replica."""
        slot, by_id = key_slot(key.encode()), {name: node for node, name in self.ids.items()}
        (master,) = (by_id[row[2][2]] for row in ask(self.nodes[0], "SLOTS") if row[0] <= slot <= row[1])
        return slot, master, by_id[ask(master, "REPLICAS", self.ids[master])[0].split()[0]]

    def is_settled(self):
        """Whether all nodes agree on who has what, and each master has a replica that follows it."""
        views = [sorted((*row[:2], row[2][2]) for row in ask(node, "SLOTS")) for node in self.nodes]
        links = [node.client.info("replication").get("master_link_status") for node in self.nodes]
        return (
            all(view == views[0] for view in views)
            and links.count("up") == MASTERS
            and all(node.client.cluster("INFO")["cluster_state"] == "ok" for node in self.nodes)
            and all(ask(master, "REPLICAS", self.ids[master]) for master in self.masters())
        )


@contextmanager
def replicated_cluster():
    with ExitStack() as stack:
        proxy, nodes = stack.enter_context(Proxy()), []
        for _ in range(2 * MASTERS):
            port, bus, announced = free_ports(3)
            proxy.forward(port, announced)
            ports = {"port": port, "cluster_port": bus, "cluster_announce_port": announced}
            nodes.append(stack.enter_context(redis_server(**ports, **SETTINGS)))
        cluster = Cluster(nodes, proxy)
        for index, node in enumerate(nodes):
            ask(node, "SET-CONFIG-EPOCH", index + 1)
            if index < MASTERS:
                ask(node, "ADDSLOTSRANGE", SLOTS * index // MASTERS, SLOTS * (index + 1) // MASTERS - 1)
        for index, node in enumerate(nodes):
            for other in nodes[:index]:
                ask(node, "MEET", HOST, other.settings["cluster_announce_port"], other.settings["cluster_port"])
        wait_until(lambda: all(len(ask(node, "SLOTS")) == MASTERS for node in nodes), "the nodes to meet")
        for master, replica in zip(nodes[:MASTERS], nodes[MASTERS:], strict=True):
            ask(replica, "REPLICATE", cluster.ids[master])
        wait_until(cluster.is_settled, "the cluster")
        yield cluster
