"""The statistics, the CSV file and the report, from made-up runs."""

import csv
import io
from html.parser import HTMLParser
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from spark_miml.cli.experiment import correlation
from spark_miml.core.metrics import METRICS
from spark_miml.experiment.report import report_html
from spark_miml.experiment.results import Results

NASTY = '<script>alert("x")</script>'
LABELS = [NASTY, "山", "a & b"]
VALUES = {"=cmd": [0.5, 0.7, 0.6], NASTY: [0.6, 0.7, 0.8]}


def made_up(splits=3):
    matrix = np.eye(3).tolist()
    runs = {
        name: [
            {
                "name": name,
                "method": "glocal",
                "split": f"{NASTY}{at}",
                **{"numTrain": 30, "numTest": 10, "numSkipped": 0, "cores": 2},
                **{"trainSeconds": 1.0 + at**3, "testSeconds": 0.5},
                "metrics": dict.fromkeys(METRICS, value),
                "params": {"rank": None, "labelThresholds": {NASTY: 0.5}},
                "chosen": {"rank": 2 + at, "stopReason": "converged"},
                "versions": {"spark": "4"},
                "byLabel": {
                    "truePositives": [at, 1, 0],
                    "falsePositives": [1, 0, 0],
                    "falseNegatives": [2, 0, 1],
                },
                "objectiveHistory": [2.0, 1.0],
                "labelCorrelation": {
                    "overall": matrix,
                    "numGroups": 1,
                    "groups": [{"name": NASTY, "size": 30, "matrix": matrix}],
                },
            }
            for at, value in enumerate(values[:splits])
        ]
        for name, values in VALUES.items()
    }
    data = {"input": NASTY, "test": NASTY, "where": NASTY, "numBags": 40, "labels": LABELS}
    data |= {"correlatedLabels": LABELS, "labelCorrelation": matrix}
    return Results(
        {"data": data, "protocol": {"kind": "file", "file": NASTY, "numSplits": 3, "knownRatio": 0.3}}, runs
    )


def test_means_deviations_and_paired_differences():
    document = made_up().document()
    assert document["summary"]["=cmd"]["coverage"] == pytest.approx({"mean": 0.6, "deviation": 0.1})
    assert document["pairedWith"] == NASTY
    plain = stats.ttest_rel(*VALUES.values()).confidence_interval()
    margin = (plain.high - plain.low) / 2 * np.sqrt((1 / 3 + 10 / 30) / (1 / 3))
    paired = document["paired"]["=cmd"]
    assert paired["averagePrecision"] == pytest.approx(
        {"mean": -0.1, "margin95": margin, "wins": 0, "losses": 2}
    )
    assert (paired["rankingLoss"]["wins"], paired["rankingLoss"]["losses"]) == (2, 0)
    assert "0.6000 ± 0.1000" in made_up().table()


def test_one_split_has_no_deviation():
    results = made_up(1)
    assert results.spread("=cmd", "coverage") == {"mean": 0.5, "deviation": None}
    assert "±" not in results.table()
    assert "Unfinished: these are the results of 1 of 3 splits" in report_html(results)


def test_rates_by_label_pool_the_splits():
    rates = made_up().by_label("=cmd")
    np.testing.assert_allclose([rates["precision"], rates["recall"]], [[3 / 6, 1, 0], [3 / 9, 1, 0]])


def test_the_csv_has_a_row_for_each_run_and_no_formula():
    rows = list(csv.DictReader(io.StringIO(made_up().csv().removeprefix("\ufeff"))))
    assert [row["name"] for row in rows] == ["'=cmd"] * 3 + [NASTY] * 3
    assert [float(row["oneError"]) for row in rows] == [*VALUES["=cmd"], *VALUES[NASTY]]
    assert (rows[1]["params.rank"], rows[1]["chosen.rank"], rows[1]["versions.spark"]) == ("", "3", "4")


def test_the_report_stands_alone_and_keeps_users_text_as_text():
    tags, attributes, texts = set(), set(), []

    class Reader(HTMLParser):
        def handle_starttag(self, tag, attrs):
            tags.add(tag)
            attributes.update(name for name, _ in attrs)

        def handle_data(self, data):
            texts.append(data)

    page = report_html(made_up())
    Reader().feed(page)
    assert "script" not in tags
    assert not attributes & {"src", "href"}
    assert "url(" not in page
    assert {*LABELS, "Paired differences", "Convergence of GLOCAL", "Label correlation", "2 to 4"} <= set(
        texts
    )


def test_observed_correlation_is_pearsons_over_the_known_pairs():
    y = np.random.default_rng(0).choice(np.array([-1, 0, 1], np.int8), (60, 4))
    y[:, 3] = -1
    expected = pd.DataFrame(np.where(y == 0, np.nan, y)).corr().fillna(0)
    np.testing.assert_allclose(correlation.observed(y), expected, atol=1e-4)


def test_learned_correlation_is_the_negated_laplacian_weighted_by_group_size():
    factors = np.array([[[1.0], [0.0], [-1.0]], [[1.0], [0.0], [1.0]]])
    summary = SimpleNamespace(correlationFactors=factors, groupSizes=[30, 10], groupNames=["x", "y"])
    found = correlation.learned(summary, np.array([0, 2]))
    assert [group["matrix"][0][1] for group in found["groups"]] == [1, -1]
    assert found["overall"][0][1] == 0.5


def test_only_the_commonest_labels_are_correlated():
    y = np.where(np.arange(50)[:, None] < np.arange(40), 1, -1)
    assert correlation.commonest(y).tolist() == list(range(10, 40))
