"""Starts Spark or connects to it, and turns its failures into one line."""

import os
import re
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from py4j.protocol import Py4JError, Py4JJavaError  # type: ignore[import-untyped]
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from streambird.errors import StreambirdError, UsageError
from streambird.store import DEFAULT_URL

_REQUIRED_CONF = {
    # A row holds megabytes of cells.
    "spark.sql.inMemoryColumnarStorage.batchSize": "16",
    "spark.sql.execution.arrow.maxBytesPerBatch": str(32 * 2**20),
    # Two attempts at a task give the same sums in other bytes, which Spark would take for a reason to abort.
    "spark.sql.shuffle.orderIndependentChecksum.enabled": "false",
    "spark.sql.shuffle.orderIndependentChecksum.enableFullRetryOnMismatch": "false",
}
_WITH_SECRET = re.compile(r"://[^/]*@|[?&](ssl_|sentinel_)?password=")


@dataclass(frozen=True)
class Cluster:
    """Says which Spark to use. The rest comes from spark-submit, Spark's variables and spark-defaults.conf."""

    master: str | None = field(default=None, repr=False)
    conf: Mapping[str, str] = field(default_factory=dict, repr=False)
    store: str | None = field(default=None, repr=False)
    """Executors reach the store by this URL."""

    def check(self, *, for_store: bool) -> None:
        """Raise a `UsageError` for the mistakes that can be found before Spark starts."""
        if _submitted() and any(map(_WITH_SECRET.search, sys.argv)):
            raise UsageError(
                "spark-submit shows its arguments in Spark's UI and event log: "
                "give a URL with a password in STREAMBIRD_STORE or STREAMBIRD_SCHEMA_REGISTRY"
            )
        if self._master.startswith("sc://"):
            self._check_connect_settings()
        if for_store and self.master:
            self._check_store(self.master)

    @contextmanager
    def session(self, name: str, *, for_store: bool) -> Iterator[SparkSession]:
        # No pandas is used here, and the error that follows the last retry says more than the warning does.
        # PySpark gives these warnings no category of their own, so only their text tells them from others.
        warnings.filterwarnings("ignore", r"PySpark does not yet fully support pandas|\[RETRIES_EXCEEDED")
        with translate_errors():
            spark = self._builder(name).getOrCreate()
            remote = type(spark) is not SparkSession
        try:
            with translate_errors():
                if remote:
                    self._check_connect_settings()
                    _check_connection(spark)
                if for_store:
                    self._check_store("sc://" if remote else str(spark.conf.get("spark.master")))
                for setting in ({**self.conf, **_REQUIRED_CONF} if remote else _REQUIRED_CONF).items():
                    spark.conf.set(*setting)
            yield spark
        finally:
            spark.stop()

    @property
    def _master(self) -> str:
        return self.master or os.environ.get("SPARK_REMOTE", "")

    def _builder(self, name: str) -> SparkSession.Builder:
        builder = SparkSession.builder
        if self._master.startswith("sc://"):
            return builder.remote(self._master)
        if not _submitted():
            os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
            builder = builder.appName(f"streambird {name}").config("spark.ui.showConsoleProgress", sys.stderr.isatty())
        return (builder.master(self.master) if self.master else builder).config(map=dict(self.conf))

    def _check_connect_settings(self) -> None:
        """Refuse the settings that a Connect server would silently ignore. Values may be secret, so show only names."""
        if names := [name for name in self.conf if name.startswith("spark.executorEnv.")]:
            raise UsageError(
                f"Spark Connect cannot set {', '.join(names)}, since its server has started the executors already. "
                "Give that --conf to the server when it starts; or if its master is local, export the variable there"
            )

    def _check_store(self, master: str) -> None:
        if (self.store or DEFAULT_URL).startswith("sqlite:") and not master.startswith("local"):
            raise UsageError("Spark's executors cannot share an SQLite file: use Redis, or --master 'local[*]'")


@contextmanager
def translate_errors() -> Iterator[None]:
    """Turn an error of Spark into a `StreambirdError` of one line."""
    try:
        yield
    except (PySparkException, Py4JError) as error:
        # Py4J puts the name of the method that it called before the text of Java's exception.
        text = str(error).removeprefix(error.errmsg) if isinstance(error, Py4JJavaError) else str(error)
        raise StreambirdError(f"Spark failed: {_cause(text)}") from None


def _cause(text: str) -> str:
    """Return the last line of a task's Python traceback, or else the first line of the text that is not blank.

    An exception on an executor reaches the driver through the JVM as a printed traceback, without its type.
    """
    if "No module named 'streambird'" in text:
        return "its executors lack streambird: install it there, and name their Python in PYSPARK_PYTHON"
    if raised := re.findall(r"^ +File .*\n(?: .*\n)*(\S.*)", text, re.MULTILINE):
        return str(raised[-1]).removeprefix("streambird.errors.")
    lines = [line.strip(": ") for line in text.splitlines()]
    return re.sub(r"(sc://[^;\s]*);\S*", r"\1", next(filter(None, lines), text))  # A token may follow the address.


def _check_connection(spark: Any) -> None:
    """Fail early if the Connect server does not answer. By default the client silently retries for ten minutes."""
    from grpc import RpcError  # type: ignore[import-untyped]
    from pyspark.sql.connect.client.retries import DefaultPolicy

    policies = spark.client.get_retry_policies()
    spark.client.set_retry_policies([DefaultPolicy(max_retries=4)])
    try:
        spark.conf.get("spark.sql.shuffle.partitions")
    except PySparkException as error:
        origin = error.__cause__ or error.__context__
        cause = _cause(origin.details() if isinstance(origin, RpcError) else str(error))
        raise StreambirdError(f"Spark failed: its Connect server cannot be used: {cause}") from None
    spark.client.set_retry_policies(policies)


def _submitted() -> bool:
    """Return whether spark-submit started this process."""
    return "PYSPARK_GATEWAY_PORT" in os.environ
