import uuid
from contextlib import contextmanager

import pyarrow as pa
import pytest
from pyspark.sql.pandas.types import to_arrow_schema

from spark_miml.core.data.dataset import Dataset, Workers
from spark_miml.rdd.packing import _items
from tests.samples import bag_frame, labelled_bags


@pytest.fixture(scope="session")
def small(spark):
    return bag_frame(spark, *labelled_bags())


@pytest.fixture
def in_process(monkeypatch):
    """Estimators run their passes in this process, for tests that fit many times on valid rows."""

    @contextmanager
    def training_data(df, bags, skip_invalid, declared_labels=()):
        rows = [row.asDict(recursive=True) for row in df.collect()]
        (packed,) = _items(pa.RecordBatch.from_pylist(rows, to_arrow_schema(df.schema)), bags)
        labels, groups = sorted(packed.used_labels() | set(declared_labels)), sorted(packed.used_groups())
        blocks = list(packed.blocks(*({name: i for i, name in enumerate(each)} for each in (labels, groups))))
        yield Dataset(blocks, Workers(), packed.width, labels, groups)

    monkeypatch.setattr("spark_miml.ml.stage.training_data", training_data)


@pytest.fixture
def no_jobs(spark):
    """Fails the test if it starts a Spark job after this fixture is made. List it last."""
    context = spark.sparkContext
    group = uuid.uuid4().hex
    context.setLocalProperty("spark.jobGroup.id", group)
    yield
    context.setLocalProperty("spark.jobGroup.id", None)
    assert not context.statusTracker().getJobIdsForGroup(group)
