"""Hadoop Streaming on its local job runner, which runs every task of a job in one JVM and needs no daemon."""

import shlex
from pathlib import Path

from tests.services.maven import jars
from tests.services.process import program

LOGGING = """\
log4j.rootLogger=INFO,console
log4j.appender.console=org.apache.log4j.ConsoleAppender
log4j.appender.console.target=System.err
log4j.appender.console.layout=org.apache.log4j.SimpleLayout
"""


def install_mapred(folder: Path, reducers: int) -> None:
    """Write a `mapred` command into `folder`. It knows only `mapred streaming`, and keeps its files in that folder."""
    settings = {
        "hadoop.tmp.dir": folder / "tmp",
        "mapreduce.jobtracker.staging.root.dir": folder / "staging",
        "mapreduce.job.reduces": reducers,
        "mapreduce.client.completion.pollinterval": 100,  # In milliseconds. The default is five seconds.
    }
    (folder / "log4j.properties").write_text(LOGGING)
    classes = f"{folder}:{jars('hadoop')}/*"
    java = [program("java"), "-Xmx1g", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-cp", classes]
    options = [f"-D{name}={value}" for name, value in settings.items()]
    command = shlex.join([*java, "org.apache.hadoop.streaming.HadoopStreaming", *options])
    script = folder / "mapred"
    script.write_text(f'#!/bin/sh\n[ "$1" = streaming ] && shift && exec {command} "$@"\n')
    script.chmod(0o755)
