"""A scaling as a model of its own."""

from dataclasses import dataclass

from spark_miml.core.data.bags import Bags
from spark_miml.core.data.dataset import Dataset
from spark_miml.core.data.form import Form, TrainingData
from spark_miml.core.data.scaling import SCALINGS, Scaler
from spark_miml.core.data.survey import SAMPLED_BAGS, take_survey
from spark_miml.core.state import saved


@saved("instanceScaler")
@dataclass(frozen=True)
class InstanceScaling:
    form: Form
    scaler: Scaler

    def __call__(self, bags: Bags) -> Bags:
        return self.scaler(self.form(bags))


def train_scaler(data: Dataset, name: str) -> InstanceScaling:
    """From all instances; only quantiles come from a sample."""
    survey, scaling = take_survey(data), SCALINGS[name]
    scaling.check_size(survey.largest)
    surveyed = TrainingData.of(
        data, survey, Form.of(survey, data.width, scaling.keeps_zeros, drop_unused=False)
    )
    data = surveyed.bags
    if name == "quantile":
        data = surveyed.fetch_affordable(survey.bags.first(SAMPLED_BAGS), labelled=False).as_dataset()
    return InstanceScaling(Form(data.width, sparse=surveyed.form.sparse), scaling.fit(data))
