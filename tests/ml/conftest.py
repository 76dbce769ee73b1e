import uuid

import pytest

from tests.ml.stages import fitting_in_process
from tests.samples import bag_frame, labelled_bags


@pytest.fixture(scope="session")
def small(spark):
    return bag_frame(spark, *labelled_bags())


@pytest.fixture
def in_process():
    with fitting_in_process():
        yield


@pytest.fixture
def no_jobs(spark):
    """Fails the test if it starts a Spark job after this fixture is made. List it last."""
    context = spark.sparkContext
    group = uuid.uuid4().hex
    context.setLocalProperty("spark.jobGroup.id", group)
    yield
    context.setLocalProperty("spark.jobGroup.id", None)
    assert not context.statusTracker().getJobIdsForGroup(group)
