"""Made-up page views for website.py. About one in a thousand is bad.

traffic.py setup BROKER TOPIC TOKEN_FILE    makes the topic, with the last three hours in it, and a token
traffic.py flow BROKER TOPIC                sends 20 a second until it is stopped
"""

import asyncio
import json
import random
import secrets
import sys
import time
from pathlib import Path

from aiokafka import AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

PAGES = {"/": 40, "/docs": 25, "/pricing": 15, "/blog": 10, "/signup": 6, "/search": 4}


def view(seconds: float) -> bytes:
    (url,) = random.choices(list(PAGES), list(PAGES.values()))
    (status,) = random.choices([200, 404, 500, "OK"], [950, 40, 9, 1])
    user, ms = f"u{random.randrange(5000)}", round(random.lognormvariate(3.5, 0.7), 1)
    return json.dumps({"ts": int(seconds * 1000), "url": url, "user": user, "status": status, "ms": ms}).encode()


async def setup(broker: str, topic: str, token_file: str) -> None:
    if not Path(token_file).exists():
        Path(token_file).write_text(secrets.token_urlsafe())
    admin = AIOKafkaAdminClient(bootstrap_servers=broker)
    try:
        await admin.start()
        if topic in await admin.list_topics():
            return
        await admin.create_topics([NewTopic(topic, num_partitions=4, replication_factor=1)])
    finally:
        await admin.close()
    async with AIOKafkaProducer(bootstrap_servers=broker, enable_idempotence=True) as producer:
        now = time.time()
        for ago in range(3 * 3600, 0, -1):
            await producer.send(topic, view(now - ago))


async def flow(broker: str, topic: str) -> None:
    async with AIOKafkaProducer(bootstrap_servers=broker, enable_idempotence=True) as producer:
        while True:
            await producer.send(topic, view(time.time()))
            await asyncio.sleep(random.expovariate(20))


if __name__ == "__main__":
    asyncio.run({"setup": setup, "flow": flow}[sys.argv[1]](*sys.argv[2:]))
