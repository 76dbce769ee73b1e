"""Spark and `local` train the same model, also where the passes over all bags matter."""

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from spark_miml import local
from spark_miml.core.data.survey import SAMPLED_BAGS
from spark_miml.ml import BagAssembler, MIMLGlocal
from tests.events.samples import bags_and_labels, frame
from tests.samples import vectors


@pytest.mark.slow
def test_more_bags_than_the_sample_holds_give_one_model(spark):
    count = SAMPLED_BAGS + 600
    bags = BagAssembler(keepCols=["age"], infoCols=["number"]).transform(frame(spark, count)).repartition(3)
    on_spark = MIMLGlocal(bagFeatureCols=["age"]).fit(bags)
    tables, y = bags_and_labels(count)
    alone = local.MIMLGlocalClassifier().fit(tables, y)
    assert on_spark.summary.numLabelledRows == count
    assert on_spark.summary.viewWeights == pytest.approx(alone.summary_.viewWeights, abs=1e-4)
    found = vectors(on_spark.transform(bags), "probability")
    np.testing.assert_allclose(found, alone.predict_proba(tables), atol=1e-4)
    assert roc_auc_score(y, found) > 0.99
