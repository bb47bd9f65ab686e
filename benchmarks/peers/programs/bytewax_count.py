"""The count in Bytewax. Counting by hand before the stateful step is several times faster than its windows.

Workers in one process share the GIL, so each core gets a process. They talk over loopback.
"""

import socket
from collections import Counter, defaultdict
from contextlib import ExitStack
from multiprocessing import Process

from bytewax import operators as op
from bytewax.connectors.kafka import KafkaSource
from bytewax.dataflow import Dataflow
from bytewax.outputs import DynamicSink, StatelessSinkPartition
from bytewax.testing import cluster_main
from orjson import loads
from shared import BROKER, CONSUMER, CORES, HOUR_MS, TOPIC, store_totals


def count_batch(messages):
    hours = defaultdict(lambda: defaultdict(int))
    for message in messages:
        event = loads(message.value)
        hours[event["ts"] // HOUR_MS][event["url"]] += 1
    return [(str(hour), counts) for hour, counts in hours.items()]


def add_up(totals, counts):
    totals = totals or Counter()
    totals.update(counts)
    return totals, ({url: totals[url] for url in counts}, sum(counts.values()))


class Writer(StatelessSinkPartition):
    def write_batch(self, items):
        totals = {(int(hour) * HOUR_MS, url): n for hour, (changed, _) in items for url, n in changed.items()}
        store_totals(totals, sum(added for _, (_, added) in items))


class Totals(DynamicSink):
    def build(self, step_id, worker_index, worker_count):
        return Writer()


def work(addresses, number):
    flow = Dataflow("count")
    messages = op.input("read", flow, KafkaSource([BROKER], [TOPIC], batch_size=20_000, add_config=CONSUMER))
    totals = op.stateful_map("add_up", op.flat_map_batch("count_batch", messages, count_batch), add_up)
    op.output("store", totals, Totals())
    cluster_main(flow, addresses, number)


if __name__ == "__main__":
    with ExitStack() as stack:
        ports = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(int(CORES))
        ]
    addresses = [f"127.0.0.1:{port}" for port in ports]
    for number in range(1, len(addresses)):
        Process(target=work, args=(addresses, number), daemon=True).start()
    work(addresses, 0)
