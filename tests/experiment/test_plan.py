"""From settings to entries and a protocol."""

import argparse

import pytest

from spark_miml import InputError
from spark_miml.cli import settings
from spark_miml.experiment.plan import Plan, Protocol


def plan(*assignments, config=None, own_splits=None):
    params = settings.read_toml(str(config)) if config else {}
    given = settings.read(argparse.Namespace(config=str(config), params=params, set=list(assignments)))
    return Plan.of(given, own_splits)


def test_by_default_the_usual_methods_run_on_ten_splits_of_three_quarters():
    found = plan()
    assert [entry.name for entry in found.entries] == ["glocal", "svm", "svm+", "boost", "pooled"]
    assert found.protocol == Protocol(
        numRepeats=10, trainRatio=0.75, numFolds=None, knownRatio=1, splitSeed=0
    )


def test_a_shared_param_reaches_the_methods_that_have_it_and_a_table_wins():
    entries = plan("methods=svm+, mine,glocal", "gamma=2", "mine.method=svm", "mine.gamma=3").entries
    assert [(each.name, each.method, each.params.get("gamma")) for each in entries] == [
        ("svm+", "svm+", 2),
        ("mine", "svm", 3),
        ("glocal", "glocal", None),
    ]


def test_pooled_keeps_its_view_unless_the_name_is_the_users_own():
    glocal, pooled = plan("methods=glocal,pooled", "views=instances", "pooled.rank=2").entries
    assert [(each.params["views"], each.params["rank"]) for each in (glocal, pooled)] == [
        ("instances", None),
        ("pooled", 2),
    ]
    assert plan("methods=pooled", "pooled.method=svm").entries[0].method == "svm"


def test_a_training_file_runs_its_one_method(pytestconfig):
    config = pytestconfig.rootpath / "conf" / "default.toml"
    assert [entry.name for entry in plan(config=config).entries] == ["glocal"]
    assert [entry.name for entry in plan("methods=svm,boost", config=config).entries] == ["svm", "boost"]


@pytest.mark.parametrize(("name", "scaling"), [("scene", "minmax"), ("reuters", "unit")])
def test_the_paper_files_hold_its_four_methods_and_our_defaults(pytestconfig, name, scaling):
    config = pytestconfig.rootpath / "conf" / f"paper-{name}.toml"
    *paper, knn, m3miml, direct, local, ours = plan(config=config).entries
    assert [entry.method for entry in (knn, m3miml, direct, local)] == ["knn", "m3miml", "dmimlsvm", "mlloc"]
    assert (paper[-1].params["views"], paper[-1].params["decisionRule"]) == ("distances", "score")
    assert [entry.method for entry in paper] == ["svm", "svm+", "boost", "glocal"]
    assert {entry.params["scaling"] for entry in paper} == {scaling}
    assert ours.params == plan().entries[0].params
    [alone] = plan("methods=MIMLSVM+", "MIMLSVM+.cost=3", config=config).entries
    assert (alone.params["gamma"], alone.params["cost"]) == (1, 3)


@pytest.mark.parametrize(
    ("assignments", "message"),
    [
        (["numFold=5"], "no setting 'numFold'. Did you mean 'numFolds'"),
        (["methods=svn"], "names 'svn', which is none of .* Did you mean 'svm'"),
        (["methods=svm,svm"], "names 'svm' twice"),
        (["methods=[]"], "must list some of"),
        (["boots.gamma=1"], "the table 'boots' needs a method.* Did you mean 'boost'"),
        (["mine.method=trees"], r"\[mine\]: method must be one of"),
        (["svm.rank=2"], r"\[svm\]: the method svm has no setting 'rank'"),
        (["svm.cost=0"], r"\[svm\]: cost must be a number above 0"),
        (["boost.instancesPerRound=20001"], "from 2 to 20,000"),
        (["methods=svm", "rank=2"], "rank applies to none of the methods"),
        (["methods=svm", "boost.cost=2"], "boost applies to none of the methods"),
        (["predictionCol=p"], "predictionCol cannot be set"),
        (["numMedoids=9", "sampleSize=3"], "must be at least numMedoids"),
        (["trainRatio=75"], "trainRatio must be a number between 0 and 1"),
        (["knownRatio=0"], "knownRatio must be a number above 0"),
        (["numRepeats=1001"], "from 1 to 1,000"),
        (["numFolds=5", "numRepeats=2"], "numRepeats does not go with numFolds"),
    ],
)
def test_mistakes_are_named(assignments, message):
    with pytest.raises(InputError, match=message):
        plan(*assignments)


def test_a_protocol_does_not_go_with_the_users_own_splits():
    with pytest.raises(InputError, match="numFolds does not go with --test"):
        plan("numFolds=3", own_splits="--test")
