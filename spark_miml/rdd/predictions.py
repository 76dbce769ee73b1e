"""The table of a model's output columns, and the code that computes them on the workers.

A new output takes one entry of `OUTPUTS`, and a property of `ScoredBatch` for each field that it needs.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import Column
from pyspark.sql import functions as F

from spark_miml.core.data.bags import Bags, offsets_of
from spark_miml.core.model import Model
from spark_miml.core.outputs.decisions import best_first
from spark_miml.core.outputs.novelty import UNUSUAL
from spark_miml.core.params import Settings
from spark_miml.io.arrow import label_signs, lists, matrix_rows

# The types of the fields, each of which is a list.
DOUBLES, INTEGERS, TEXTS, MATRIX, LABELS = "doubles", "integers", "texts", "matrix", "labels"


@dataclass(frozen=True)
class ScoredBatch:
    """Each public property is a field that the workers return: an Arrow array with a row for each bag."""

    model: Model
    settings: Settings
    feature_names: Sequence[str] | None
    bags: Bags
    known: Sequence[Any]  # for completion: the bags' labels, unknown labels and groups

    @cached_property
    def _scores(self) -> np.ndarray:
        return self.model.scores(self.bags)

    @cached_property
    def _decisions(self) -> tuple[np.ndarray, np.ndarray]:
        if self.model.floors is not None:  # every numeric target is predicted, and in its place
            return np.ones(self._scores.shape, bool), np.zeros(self._scores.shape)
        return self.model.task.decide(self._scores, self.settings)

    @cached_property
    def _instance_scores(self) -> np.ndarray:
        return self.model.instance_scores(self.bags)

    @cached_property
    def _novelties(self) -> tuple[np.ndarray, np.ndarray]:
        return self.model.novelties(self.bags)

    @cached_property
    def _predicted(self) -> tuple[np.ndarray, np.ndarray]:
        chosen, ranking = self._decisions
        return best_first(ranking, chosen)

    @cached_property
    def _key_instances(self) -> list[Any]:
        positions, offsets = self._predicted
        cells = np.repeat(np.arange(len(self.bags)), np.diff(offsets)), positions
        matrices = self.model.key_instances(
            self.bags, self._scores, self._decisions[0], instance_scores=lambda: self._instance_scores
        )
        no_key = matrices[0][cells] < 0
        return [lists(pa.array(matrix[cells], mask=no_key), offsets) for matrix in matrices]

    @cached_property
    def _completion(self) -> tuple[np.ndarray, np.ndarray]:
        labels, unknown, groups = self.known
        y = label_signs(labels, unknown, {label: j for j, label in enumerate(self.model.labels)})
        return self.model.complete(self.bags, self._scores, y, groups.to_pylist()), y

    def _label_lists(self, positions: np.ndarray, offsets: np.ndarray) -> Any:
        return lists(pa.array(self.model.labels).take(positions), offsets)

    @property
    def scores(self) -> Any:
        is_amount = self.model.floors is not None
        return matrix_rows(self.model.predictions(self._scores) if is_amount else self._scores)

    @property
    def probabilities(self) -> Any:
        return matrix_rows(self.model.task.probabilities(self._scores))

    @property
    def predicted(self) -> Any:
        return self._label_lists(*self._predicted)

    @property
    def keys(self) -> Any:
        return self._key_instances[0]

    @property
    def drops(self) -> Any:
        return self._key_instances[1]

    @property
    def instance_scores(self) -> Any:
        count, labels = self._instance_scores.shape
        scores = pa.array(
            self._instance_scores.ravel(), from_pandas=True
        )  # null for an event that is not read
        return lists(lists(scores, np.arange(count + 1) * labels), self.bags.offsets)

    @property
    def novelty(self) -> Any:
        return matrix_rows(self._novelties[0][:, None])

    @property
    def unusual_feature(self) -> Any:
        shares, positions = self._novelties
        named = (shares >= UNUSUAL) & (positions >= 0)
        features = self.model.features(self.feature_names) if named.any() else []
        return lists(pa.array([features[at].name for at in positions[named]], pa.string()), offsets_of(named))

    @property
    def completed(self) -> Any:
        probabilities, y = self._completion
        chosen = self.model.task.decide_completed(probabilities, y, self.settings)
        return self._label_lists(*best_first(probabilities, chosen))

    @property
    def completed_probabilities(self) -> Any:
        return matrix_rows(self._completion[0])


@dataclass(frozen=True)
class Predictor:
    model: Model
    settings: Settings
    feature_names: Sequence[str] | None
    fields: list[str]  # the properties of ScoredBatch that are wanted, in order

    def __call__(self, bags: Bags, *known: Any) -> list[Any]:
        batch = ScoredBatch(self.model, self.settings, self.feature_names, bags, known)
        return [getattr(batch, name) for name in self.fields]


@dataclass(frozen=True)
class Returned:
    """The workers' struct of fields, with what it takes to turn those into the user's columns."""

    fields: Column
    model: Model
    label_type: str  # by its SQL name
    known_labels: Column | None
    scalar: bool  # a prediction is one class or number, and not an array

    def as_labels(self, labels: Column) -> Column:
        return labels.cast(f"array<{self.label_type}>")

    def prediction(self) -> Column:
        if self.model.floors is not None:
            return self.fields["scores"][0] if self.scalar else self.fields["scores"]
        if not self.scalar:
            return self.as_labels(self.fields["predicted"])
        # Spark's evaluators want a numeric class as a double.
        return self.fields["predicted"][0].cast("string" if self.label_type == "string" else "double")

    def label_probabilities(self) -> Column:
        labels = self.as_labels(F.array(*map(F.lit, self.model.labels)))
        return F.map_from_arrays(labels, self.fields["probabilities"])

    def key_instances(self) -> Column:
        fields = self.fields
        zipped = F.arrays_zip(self.as_labels(fields["predicted"]), fields["keys"], fields["drops"])
        return zipped.cast(f"array<struct<label:{self.label_type},instance:int,scoreDrop:double>>")

    def completed_labels(self) -> Column:
        """The union keeps any known label that the model never saw."""
        assert self.known_labels is not None
        completed = self.fields["completed"]
        return self.as_labels(F.array_union(completed, F.coalesce(self.known_labels, completed)))


@dataclass(frozen=True)
class Output:
    doc: str
    fields: Mapping[str, str]  # the properties of ScoredBatch that it needs, with their types
    value: Callable[[Returned], Column] | None = None  # None: its one field, as a vector over the labels
    given_by: Callable[[str], bool] = lambda _: True  # whether an entry of LEARNERS has it
    by_default: bool = False
    flag: str = ""  # of the command `score`, which switches it on


def _one_of(*methods: str) -> Callable[[str], bool]:
    return lambda method: method in methods


_CALIBRATED, _ON_BAGS = _one_of("glocal", "vectors"), _one_of("glocal", "regressor")

# By the column's usual name, in the columns' order. The param that names a column is that name plus "Col".
OUTPUTS = {
    "rawPrediction": Output(
        "the column of scores, in the order of the labels",
        {"scores": DOUBLES},
        given_by=lambda method: method != "regressor",
        by_default=True,
    ),
    "probability": Output(
        "the column of probabilities, in the order of the labels",
        {"probabilities": DOUBLES},
        given_by=_CALIBRATED,
        by_default=True,
    ),
    "prediction": Output(
        "the column of predicted labels, best first, or of predicted numbers",
        {"predicted": LABELS},
        Returned.prediction,
        by_default=True,
    ),
    "labelProbabilities": Output(
        "a column for a map from label to probability",
        {"probabilities": DOUBLES},
        Returned.label_probabilities,
        _CALIBRATED,
    ),
    "keyInstances": Output(
        "a column for each predicted label's key instance",
        {"predicted": LABELS, "keys": INTEGERS, "drops": DOUBLES},
        Returned.key_instances,
        _ON_BAGS,
        flag="explain",
    ),
    "instanceScores": Output(
        "a column for each instance's score for each label",
        {"instance_scores": MATRIX},
        lambda returned: returned.fields["instance_scores"],
        _ON_BAGS,
        flag="instance_scores",
    ),
    "novelty": Output(
        "a column for the share of held-out training bags that are less unusual than this one",
        {"novelty": DOUBLES},
        lambda returned: F.get(returned.fields["novelty"], 0),
        _ON_BAGS,
        flag="novelty",
    ),
    "unusualFeature": Output(
        f"a column for the feature that moved most, in a bag whose novelty is at least {UNUSUAL}",
        {"unusual_feature": TEXTS},
        lambda returned: F.get(returned.fields["unusual_feature"], 0),
        _ON_BAGS,
        flag="novelty",
    ),
    "completedLabels": Output(
        "a column for the row's known labels and the unknown ones that probably apply",
        {"completed": LABELS},
        Returned.completed_labels,
        _CALIBRATED,
        flag="complete",
    ),
    "completedProbability": Output(
        "a column for the probabilities given the row's known labels",
        {"completed_probabilities": DOUBLES},
        given_by=_CALIBRATED,
        flag="complete",
    ),
}
