"""Start a small Spark that listens on loopback alone."""

import os
import sys
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import forest

# These JVMs live for a minute, so the optimizing compiler would never pay.
QUICK_START = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData"


@contextmanager
def spark_session(master, java_options=QUICK_START, **settings):
    """`settings` have underscores for the dots in the names of Spark's options."""
    import pyspark

    with TemporaryDirectory() as scratch:
        # A local cluster keeps its executors' folders in Spark's home.
        home = Path(scratch, "home")
        home.mkdir()
        for name in ("bin", "jars", "python"):
            (home / name).symlink_to(Path(pyspark.__path__[0], name))
        (home / "RELEASE").touch()
        paths = [Path(forest.__path__[0]).parent, Path(__file__).parents[2]]
        variables = {
            "SPARK_HOME": str(home),
            "SPARK_LOCAL_IP": "127.0.0.1",
            "SPARK_LOCAL_HOSTNAME": "localhost",
            "SPARK_SCALA_VERSION": "2.13",
            "PYSPARK_PYTHON": sys.executable,
            "PYTHONPATH": os.pathsep.join(map(str, paths)),
        }
        options = {
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.driver.host": "127.0.0.1",
            "spark.driver.extraJavaOptions": java_options,
            "spark.executor.extraJavaOptions": java_options,
            "spark.local.dir": scratch,
            "spark.log.level": "OFF",
            "spark.master.rest.enabled": "false",
            # Planning and compiling queries takes far longer than running these.
            "spark.sql.adaptive.enabled": "false",
            "spark.sql.codegen.wholeStage": "false",
            "spark.sql.shuffle.partitions": "1",
            "spark.sql.warehouse.dir": scratch,
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
        }
        options |= {name.replace("_", "."): each for name, each in settings.items()}
        with mock.patch.dict(os.environ, variables):
            builder = pyspark.sql.SparkSession.builder.master(master).config(
                map=options
            )
            with builder.getOrCreate() as session:
                yield session
