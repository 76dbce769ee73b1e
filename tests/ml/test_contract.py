"""What an engineer who knows pyspark.ml expects of every stage."""

import inspect
import json
import subprocess
import sys
from functools import cache

import numpy as np
import pytest
from pyspark.ml import Estimator, Model, PipelineModel
from pyspark.ml.linalg import Vectors, VectorUDT
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, StructType

from spark_miml import InputError, ml
from spark_miml.core.data.bags import Bags
from spark_miml.core.data.dataset import Dataset
from spark_miml.rdd.failures import input_error_in
from tests.ml.stages import ESTIMATORS, fitting_in_process
from tests.samples import labelled_bags

STAGES = [getattr(ml, name) for name in ml.__all__ if name[0].isupper()]
every_stage = pytest.mark.parametrize("stage", STAGES)
every_estimator = pytest.mark.parametrize("case", ESTIMATORS, ids=lambda case: case.stage.__name__)
# The classifiers of bags share all their Spark code, so where jobs are many, one stands for the others.
every_kind = pytest.mark.parametrize("case", ESTIMATORS[:5], ids=lambda case: case.stage.__name__)
pytestmark = pytest.mark.filterwarnings("ignore:GLOCAL stopped at maxIter")


def as_input(case, df):
    """A stage for vectors gets each bag's first instance, and the regressor a target for each label."""
    if case.stage is ml.BagRegressor:
        targets = "transform(array('a', 'b', 'c'), name -> double(array_contains(labels, name)))"
        return df.withColumn("labels", F.expr(targets))
    if "featuresCol" not in case.inputs:
        return df
    return df.withColumn("features", F.expr("get(bag, 0)")).drop("bag")


@pytest.fixture(scope="module")
def fitted(small):
    with fitting_in_process():
        models = [case.make().fit(as_input(case, small)) for case in ESTIMATORS]
    return lambda case: models[ESTIMATORS.index(case)]


def plain(value):
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    value = value.toArray() if hasattr(value, "toArray") else value
    return np.round(value, 7).tolist() if isinstance(value, np.ndarray | float) else value


def outputs(model, df):
    result = model.transform(df)
    return sorted(plain(result.select("id", *result.columns[len(df.columns) :]).collect()))


def test_the_table_covers_every_estimator_and_param():
    assert {case.stage for case in ESTIMATORS} == {each for each in STAGES if issubclass(each, Estimator)}
    for case in ESTIMATORS:
        rest = {p.name for p in case.stage().params if not p.name.endswith(("Col", "Cols"))}
        assert rest - {"handleInvalid"} == set(case.changes)


@every_stage
def test_params_have_defaults_accessors_and_docs(stage):
    instance = stage()
    assert set(inspect.signature(stage).parameters) == {param.name for param in instance.params}
    for param in instance.params:
        title = param.name[0].upper() + param.name[1:]
        default = getattr(instance, f"get{title}")()
        assert f"{param.name}: {param.doc} (default: {default})" in instance.explainParams()
        if issubclass(stage, Model) and param.for_training:
            with pytest.raises(InputError, match=f"{param.name} acts in training"):
                getattr(instance, f"set{title}")(default)
        else:
            assert getattr(instance, f"set{title}")(default) is instance
            assert instance.isSet(param) == (default is not None)


@every_stage
def test_bad_values_are_refused_by_name(stage):
    instance = stage()
    for param in instance.params:
        for value in [object(), float("nan"), True, *([] if param.name == "seed" else [-1])]:
            with pytest.raises(InputError, match=param.name):
                instance.setParams(**{param.name: value})
            with pytest.raises(InputError, match=param.name):
                instance.copy({param: value})
    with pytest.raises(InputError, match="Did you mean 'idCol'"):
        stage(idColumn="x")


@every_stage
def test_a_copy_is_independent(stage):
    instance = stage(idCol="first")
    copy = instance.copy({instance.idCol: "second"})
    assert (type(copy), copy.uid, copy.getIdCol(), instance.getIdCol()) == (
        stage,
        instance.uid,
        "second",
        "first",
    )


@pytest.mark.parametrize("stage", [each for each in STAGES if not issubclass(each, Model)])
def test_an_unfitted_stage_keeps_its_params_when_saved(spark, tmp_path, stage):
    changes = next((case.changes for case in ESTIMATORS if case.stage is stage), {})
    instance = stage(idCol="key", **changes)
    instance.save(str(tmp_path / "stage"))
    loaded = stage.load(str(tmp_path / "stage"))
    assert loaded.uid == instance.uid
    assert loaded.extractParamMap() == instance.extractParamMap()


@every_estimator
def test_each_param_reaches_the_model_and_has_an_effect(case, small, in_process, monkeypatch):
    df, estimator = as_input(case, small).drop("id"), case.make()
    bags = Bags.of(
        [bag[: 1 if "featuresCol" in case.inputs else None] for bag in labelled_bags(20, seed=1)[0]]
    )
    passes, reduce = [], Dataset.reduce
    monkeypatch.setattr(Dataset, "reduce", lambda *arguments: passes.append(1) or reduce(*arguments))

    def behaviour(name, params):
        """What a model computes, never what it says of itself; for the solver, the passes that it took."""
        passes.clear()
        stage = estimator.copy()
        if name == "treeParams":  # the case's own views have no trees
            stage.setParams(views="trees", scaling=None, numMedoids=None)
        model = stage.fit(df, params)
        assert all(model.getOrDefault(param.name) == value for param, value in params.items())
        if name == "solver":
            return len(passes)
        if not estimator.getParam(name).for_training:
            return outputs(model, as_input(case, small)), model.transform(df).dtypes
        computed = getattr(model._learned, "scores", model._learned)(bags)
        return plain(getattr(computed, "instances", computed))

    unchanged = cache(lambda name: behaviour(name, {}))
    kinds = {}  # one unchanged fit serves all params that are judged alike
    for name, value in case.changes.items():
        kind = name if name in ("solver", "treeParams") else estimator.getParam(name).for_training
        alike = kinds.setdefault(kind, name)
        changed = behaviour(name, {estimator.getParam(name): value})
        assert name in case.idle or changed != unchanged(alike), name


@every_estimator
def test_schema_mistakes_fail_before_any_job(case, small, no_jobs):
    df = as_input(case, small).withColumn("flag", F.lit(True))
    for name in case.inputs:
        with pytest.raises(InputError, match="no column 'absent'; expected one of type"):
            case.make(**{name: "absent"}).fit(df)
        if name not in ("idCol", "groupCol", "subjectCol"):  # these may be of any type
            with pytest.raises(InputError, match=r"'flag' must be of type (.*array<.*|number), not boolean"):
                case.make(**{name: "flag"}).fit(df)


@every_estimator
def test_transform_is_lazy_keeps_its_input_and_scores_once(case, small, fitted, request):
    model, df = fitted(case), as_input(case, small).withColumn("a.b", F.lit(1))
    request.getfixturevalue("no_jobs")
    read = (*case.inputs, "instanceInfoCol", "cutoffCol")  # read only for explanations and for events
    names = {p.name: f"my.{p.name}" for p in model.params if p.name.endswith("Col") and p.name not in read}
    result = model.copy().setParams(**names).transform(df)
    assert result.schema[: len(df.columns)] == df.schema
    assert set(result.columns[len(df.columns) :]) == set(names.values())
    for name in names.values():
        result = result.where(F.col(f"`{name}`").isNotNull())
    assert result._jdf.queryExecution().executedPlan().toString().count("EvalPython") == 1
    with pytest.raises(InputError, match="already exists"):
        model.transform(model.transform(df))


@every_kind
def test_arrays_dense_and_sparse_vectors_are_alike(case, spark, small, fitted):
    def sparse(values):
        return Vectors.sparse(len(values), {i: value for i, value in enumerate(values) if value})

    rows = [(r.id, [np.maximum(x, 0).tolist() for x in r.bag], r.labels) for r in small.collect()]
    schema = StructType().add("id", "long").add("bag", ArrayType(VectorUDT())).add(small.schema["labels"])
    mixed = [
        (i, [(sparse, Vectors.dense)[(i + j) % 2](x) for j, x in enumerate(bag)], y) for i, bag, y in rows
    ]
    arrays = as_input(case, spark.createDataFrame(rows, small.schema))
    vectors = as_input(case, spark.createDataFrame(mixed, schema))
    with fitting_in_process():
        from_vectors, from_arrays = case.make().fit(vectors), case.make().fit(arrays)
    assert outputs(from_vectors, vectors) == outputs(from_arrays, arrays)


@every_kind
def test_handle_invalid(case, spark, small, fitted):
    bad = [(901, None, ["a"]), (902, [[1.0, float("nan"), 0.0, 0.0]], ["b"]), (903, [[1.0, 2.0]], ["c"])]
    clean = as_input(case, small)
    dirty = as_input(case, small.union(spark.createDataFrame(bad, small.schema)).coalesce(1))
    with pytest.raises(InputError, match="'901' is null"):
        case.make().fit(dirty)
    with pytest.raises(Exception, match="'901' is null") as failure:
        outputs(fitted(case), dirty.coalesce(1))
    assert str(input_error_in(failure.value)).endswith("'901' is null.")

    model, expected = case.make(handleInvalid="skip").fit(dirty), outputs(fitted(case), clean)
    assert outputs(model, dirty) == expected
    nulls = [[row[0]] + [None] * (len(expected[0]) - 1) for row in bad]
    assert outputs(model.setHandleInvalid("keep"), dirty) == expected + nulls
    if hasattr(model, "summary"):
        assert model.summary.numSkipped == 3


@every_kind
def test_transform_works_on_a_stream(case, spark, small, fitted, tmp_path):
    df, name = as_input(case, small), f"stream_{case.stage.__name__}"
    df.write.parquet(str(tmp_path / "in"))
    scored = fitted(case).transform(spark.readStream.schema(df.schema).parquet(str(tmp_path / "in")))
    query = scored.writeStream.format("memory").queryName(name).trigger(availableNow=True).start()
    query.awaitTermination()
    assert sorted(plain(spark.table(name).select("id", *scored.columns[3:]).collect())) == outputs(
        fitted(case), df
    )


def test_empty_models_say_so(small):
    for stage in STAGES:
        if issubclass(stage, Model):
            with pytest.raises(InputError, match="is empty"):
                stage().transform(small)


FRESH = """
import json, sys
from pyspark.ml import PipelineModel
from pyspark.sql import SparkSession
from tests.ml.test_contract import outputs
spark = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false").getOrCreate()
for folder in sys.argv[1:]:
    model = PipelineModel.load(folder + "/model")
    data = spark.read.parquet(folder + "/data")
    with open(folder + "/result.json", "w") as file:
        json.dump([model.stages[0].explainParams(), outputs(model, data)], file)
"""


@pytest.mark.slow
def test_models_in_a_pipeline_load_in_a_fresh_process(small, fitted, tmp_path, pytestconfig):
    folders = [tmp_path / case.stage.__name__ for case in ESTIMATORS]
    for case, folder in zip(ESTIMATORS, folders, strict=True):
        for _ in range(2):
            PipelineModel([fitted(case)]).write().overwrite().save(str(folder / "model"))
        as_input(case, small).write.parquet(str(folder / "data"))
    subprocess.run([sys.executable, "-c", FRESH, *map(str, folders)], check=True, cwd=pytestconfig.rootpath)
    for case, folder in zip(ESTIMATORS, folders, strict=True):
        expected = [fitted(case).explainParams(), outputs(fitted(case), as_input(case, small))]
        assert json.loads((folder / "result.json").read_text()) == expected
