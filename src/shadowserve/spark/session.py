"""A Spark session, and users' mistakes that come back from its executors."""

import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from shadowserve import errors
from shadowserve.errors import ProjectError, ShadowserveError

_MISTAKE = re.compile(r"<<(\w+Error):([0-9a-f]*)>>")


def guarded(work: Callable[..., Iterator[Any]]) -> Callable[..., Iterator[Any]]:
    """For an executor. Only an exception's text reaches the driver."""

    def run(*arguments: Any) -> Iterator[Any]:
        try:
            yield from work(*arguments)
        except ShadowserveError as error:
            raise RuntimeError(f"<<{type(error).__name__}:{str(error).encode().hex()}>>") from None

    return run


def _start(master: str | None) -> Any:
    if not (os.environ.get("JAVA_HOME") or shutil.which("java")):
        raise ProjectError("--engine spark needs Java 17 or later, and there is none on the PATH or in JAVA_HOME.")
    builder = SparkSession.builder.appName("shadowserve")
    # Under spark-submit, the master and all other settings are given there.
    if "PYSPARK_GATEWAY_PORT" not in os.environ:
        master = master or "local[*]"
        builder = builder.config("spark.ui.enabled", "false").config("spark.log.level", "OFF")
        builder = builder.config("spark.ui.showConsoleProgress", "false")
    if master is not None and master.startswith("local"):
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    try:
        return (builder if master is None else builder.master(master)).getOrCreate()
    except Exception as error:
        raise ProjectError(f"Spark did not start on {master}: {_first_lines(error)}") from None


def _first_lines(error: Exception) -> str:
    lines = [line for line in str(error).splitlines() if line.strip() and not line.startswith(("\t", " "))]
    return " ".join(lines[-2:])[:500]


@contextmanager
def spark_context(spark: Any) -> Iterator[Any]:
    """From a session, which is left running, or from a master's URL; "" is the default master."""
    is_own = isinstance(spark, str) and SparkSession.getActiveSession() is None
    session = _start(spark or None) if isinstance(spark, str) else spark
    if not isinstance(session, SparkSession) or "connect" in type(session).__module__:
        raise ProjectError("Give a master's URL or a classic SparkSession. Spark Connect cannot run this work.")
    try:
        yield session.sparkContext
    except (Py4JJavaError, PySparkException) as error:
        if mistake := _MISTAKE.search(str(error)):
            raise getattr(errors, mistake[1], ShadowserveError)(bytes.fromhex(mistake[2]).decode()) from None
        raise ProjectError(
            f"Spark failed: {_first_lines(error)}\nEvery executor needs this version of Shadowserve, and the data."
        ) from None
    finally:
        if is_own:
            session.stop()
