"""The results: their statistics, and their forms as JSON and CSV."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import stdtrit

from spark_miml.core.outputs.task import default_metric
from spark_miml.core.validation.metrics import LOSSES, METRICS, NOTHING_RANKED, RANKING, rates
from spark_miml.experiment.runs import Run
from spark_miml.experiment.split_file import csv_text
from spark_miml.io.schema.cells import write_text

FORMAT_VERSION = 1
TIE = 1e-12  # a smaller difference is rounding
TITLES = {
    "hammingLoss": "Hamming loss",
    "oneError": "one-error",
    "coverage": "coverage",
    "rankingLoss": "ranking loss",
    "averagePrecision": "average precision",
    "subsetAccuracy": "subset accuracy",
    "microF1Measure": "micro F1",
    "macroF1Measure": "macro F1",
    "areaUnderROC": "ROC AUC",
    "areaUnderPR": "PR AUC",
    "accuracy": "accuracy",
    "r2": "R²",
    "rmse": "root mean squared error",
    "mae": "mean absolute error",
}


def headline_of(facts: dict[str, Any], metrics: Collection[str]) -> str:
    """The metric by which entries are ranked. A folder that is continued may hold runs without areas."""
    wanted = default_metric(bool(facts["data"]["numRankedBags"]))
    return wanted if wanted in metrics else "subsetAccuracy"


@dataclass(frozen=True)
class Results:
    facts: dict[str, Any]  # `data` and `protocol`
    runs: dict[str, list[Run]]  # by entry; each has the same splits in the same order

    @property
    def splits(self) -> list[Run]:
        """A run for each finished split."""
        return next(iter(self.runs.values()))

    @cached_property
    def metrics(self) -> list[str]:
        """Those that every run has."""
        return [name for name in METRICS if all(name in run["metrics"] for run in self._all_runs())]

    @property
    def telling(self) -> list[str]:
        """`metrics`, less those that are the same for any model on this data."""
        return [name for name in self.metrics if self.facts["data"]["numRankedBags"] or name not in RANKING]

    @property
    def headline(self) -> str:
        return headline_of(self.facts, self.metrics)

    @property
    def headline_note(self) -> str:
        if self.headline == "averagePrecision":
            return ""
        return f"{NOTHING_RANKED}, so methods are ranked by {TITLES[self.headline]}, not average precision."

    def values(self, name: str, metric: str) -> np.ndarray:
        return np.array([run["metrics"][metric] for run in self.runs[name]])

    def spread(self, name: str, metric: str) -> dict[str, Any]:
        """The mean, and the sample standard deviation, which one split does not have."""
        values = self.values(name, metric)
        return {
            "mean": float(values.mean()),
            "deviation": float(values.std(ddof=1)) if len(values) > 1 else None,
        }

    def ranked(self, metric: str | None = None) -> list[str]:
        """The entries from best to worst, by default at the headline metric."""
        metric = metric or self.headline
        return sorted(self.runs, key=lambda name: -gain(metric) * self.values(name, metric).mean())

    def paired(self, name: str, metric: str) -> dict[str, Any]:
        """The entry less the winner, split by split: the mean, its 95% margin, and the splits won and lost.

        Splits share training bags, so the plain t interval is too narrow. Nadeau and Bengio's correction
        (2003) scales the variance by 1/splits + test/train in place of 1/splits.
        """
        gaps = self.values(name, metric) - self.values(self.ranked()[0], metric)
        margin = None
        if len(gaps) > 1:
            share = 1 / len(gaps) + np.mean([run["numTest"] / run["numTrain"] for run in self.splits])
            margin = float(stdtrit(len(gaps) - 1, 0.975) * np.sqrt(share * gaps.var(ddof=1)))
        wins, losses = (int((sign * gain(metric) * gaps > TIE).sum()) for sign in (1, -1))
        return {"mean": float(gaps.mean()), "margin95": margin, "wins": wins, "losses": losses}

    def by_label(self, name: str) -> dict[str, np.ndarray]:
        """Support, predictions, precision and recall, over the test bags of all splits together."""
        confusion = np.sum([list(run["byLabel"].values()) for run in self.runs[name]], axis=0)
        return rates(*confusion) | {"predicted": confusion[0] + confusion[1]}

    def document(self) -> dict[str, Any]:
        reference = self.ranked()[0]
        return {
            "formatVersion": FORMAT_VERSION,
            **self.facts,
            "numFinishedSplits": len(self.splits),
            "summary": {
                name: {metric: self.spread(name, metric) for metric in self.metrics} for name in self.runs
            },
            "rankedBy": self.headline,
            "pairedWith": reference,
            "paired": {
                name: {metric: self.paired(name, metric) for metric in self.metrics}
                for name in self.runs
                if name != reference
            },
            "runs": self._all_runs(),
        }

    def csv(self) -> str:
        records = [_flat(run) for run in self._all_runs()]
        columns = list(dict.fromkeys(key for record in records for key in record))
        columns.sort(key=lambda key: key.partition(".")[0] if "." in key else "")
        rows = ([_cell(record.get(key)) for key in columns] for record in records)
        return csv_text([map(write_text, columns), *rows])

    def seconds(self, name: str, key: str) -> float:
        """The median, since the first run also warms Spark up."""
        return float(np.median([run[key] for run in self.runs[name]]))

    def _all_runs(self) -> Sequence[Run]:
        return [run for runs in self.runs.values() for run in runs]


def gain(metric: str) -> int:
    """1 if more is better, else -1."""
    return -1 if metric in LOSSES else 1


def is_clear(gap: dict[str, Any]) -> bool:
    """Whether the interval of a paired difference excludes 0."""
    return gap["margin95"] is not None and abs(gap["mean"]) > max(gap["margin95"], TIE)


def plus_minus(mean: float, deviation: float | None, sign: str = "") -> str:
    return f"{mean:{sign}.4f}" + ("" if deviation is None else f" ± {deviation:.4f}")


def _flat(run: Run) -> dict[str, Any]:
    plain = {key: value for key, value in run.items() if not isinstance(value, dict | list)}
    nested = {
        f"{part}.{key}": value
        for part in ("params", "chosen", "versions")
        for key, value in run[part].items()
    }
    return plain | run["metrics"] | nested


def _cell(value: Any) -> str:
    if isinstance(value, dict | list):
        value = json.dumps(value, ensure_ascii=False)
    return "" if value is None else write_text(value) if isinstance(value, str) else repr(value)
