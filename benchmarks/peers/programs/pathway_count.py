"""The count in Pathway. A plain `groupby` is faster than its windows, and top-level fields keep decoding in Rust."""

import pathway as pw
from shared import BROKER, CONSUMER, GROUP, HOUR_MS, TOPIC, store_totals


class Hit(pw.Schema):
    ts: int
    url: str


class Totals:
    """A change comes as the old total taken back and the new one added."""

    def __init__(self):
        self._changed, self._added = {}, 0

    def change(self, key, row, time, is_addition):
        self._added += row["views"] if is_addition else -row["views"]
        if is_addition:
            self._changed[row["hour"], row["url"]] = row["views"]

    def flush(self, time):
        store_totals(self._changed, self._added)
        self._changed, self._added = {}, 0


if __name__ == "__main__":
    pw.set_license_key(None)  # Telemetry is sent only with a key,
    pw.set_monitoring_config(server_endpoint=None)  # and monitoring only with an endpoint.
    consumer = CONSUMER | {"bootstrap.servers": BROKER, "group.id": GROUP, "auto.offset.reset": "earliest"}
    hits = pw.io.kafka.read(consumer, topic=TOPIC, format="json", schema=Hit, autocommit_duration_ms=1000)
    by_hour = hits.select(pw.this.url, hour=pw.this.ts - pw.this.ts % HOUR_MS).groupby(pw.this.url, pw.this.hour)
    totals = Totals()
    counts = by_hour.reduce(pw.this.url, pw.this.hour, views=pw.reducers.count())
    pw.io.subscribe(counts, on_change=totals.change, on_time_end=totals.flush)
    pw.run(monitoring_level=pw.MonitoringLevel.NONE, with_http_server=False)
