import pytest

from tests.spark.session import spark_session


@pytest.fixture(scope="session")
def spark():
    """Two executor processes of one core each."""
    settings = {
        "spark_executor_memory": "512m",
        "spark_scheduler_minRegisteredResourcesRatio": "1",
        "spark_locality_wait": "0",
        "spark_sql_execution_arrow_maxRecordsPerBatch": "100",
        "spark_task_maxFailures": "2",
    }
    with spark_session("local-cluster[2,1,512]", **settings) as session:
        yield session
