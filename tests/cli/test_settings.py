"""What is refused before Spark starts."""

import re
from pathlib import Path

import pytest

from spark_miml import __version__
from spark_miml.cli.dispatch import COMMANDS, parse
from spark_miml.cli.settings import read, read_toml
from spark_miml.core.distances import kernel_name
from spark_miml.core.params import PARAMS, spark_name
from spark_miml.ml import MIMLGlocal

DEFAULTS = Path(__file__).parents[2] / "conf" / "default.toml"
TRAIN = ["train", "--input", "absent.csv", "--model", "m"]
SCORE = ["score", "--input", "absent.csv", "--model", "m", "--output", "o.csv"]


def estimator(file, *assignments):
    return read(parse([*TRAIN, "--config", str(file), *(f"--set={own}" for own in assignments)])).estimator()


def params(stage):
    return {param.name: value for param, value in stage.extractParamMap().items()}


def test_the_default_file_changes_nothing_and_its_examples_work(tmp_path):
    assert params(estimator(DEFAULTS)) == params(MIMLGlocal())
    lines = DEFAULTS.read_text().splitlines()
    examples = [line.removeprefix("# ") for line in lines if line.split(" ")[2:3] == ["="] and line[0] == "#"]
    (tmp_path / "a.toml").write_text("\n".join(examples))
    assert estimator(tmp_path / "a.toml").getNumMedoids() == 300


def test_the_default_file_names_every_param_of_the_default_method():
    named = set(re.findall(r"^(?:# )?(\w+) = ", DEFAULTS.read_text(), re.MULTILINE))
    assert {name for name in map(spark_name, PARAMS) if MIMLGlocal().hasParam(name)} <= named


def test_help_lists_each_setting_with_its_default(run):
    train, score, experiment = (run(command, "--help").out for command in ("train", "score", "experiment"))
    assert [name for name in map(spark_name, PARAMS) if f"\n  {name} = " not in train] == []
    assert "numGroups = 3\n      the number of groups" in train
    assert "10.0 for svm+" in train
    assert ("decisionRule = probability" in score, "numMedoids" in score) == (True, False)
    assert "numRepeats = 10" in experiment


def test_set_wins_over_the_file_and_needs_no_quotes(tmp_path):
    (tmp_path / "a.toml").write_text('rank = 3\nscaling = "unit"\n[labelThresholds]\nowl = 0.2\n')
    given = ["rank=4", "distanceMeasure = max", "regParam=.5", "labelThresholds.St. John's frog=0.7"]
    found = params(estimator(tmp_path / "a.toml", *given))
    assert [found[key] for key in ("rank", "scaling", "distanceMeasure", "regParam")] == [
        4,
        "unit",
        "max",
        0.5,
    ]
    assert found["labelThresholds"] == {"owl": 0.2, "St. John's frog": 0.7}


def test_one_file_holds_the_flags_of_every_command(tmp_path):
    (tmp_path / "a.toml").write_text("""
input = "log.csv"
model = "m"
label_cols = ["-a", "b"]
header = false
overwrite = true
top = 5
numRepeats = 2
threshold = 0.3
[score]
output = "table:scores"
threshold = 0.4
[convert]
output = "copy"
overwrite = false
""")

    def given(*arguments):
        return parse([*arguments, "--config", str(tmp_path / "a.toml")])

    score, convert, train = given("score"), given("convert"), given("train", "--input=new.csv", "--header")
    assert (score.input, score.output, score.top, score.overwrite) == ("log.csv", "table:scores", 5, True)
    assert (convert.output, convert.overwrite, convert.header) == ("copy", False, False)
    assert (train.input, train.header, train.label_cols) == ("new.csv", True, "-a,b")
    assert (read(score).values, read(train).values) == ({"threshold": 0.4}, {"threshold": 0.3})
    assert read(given("experiment", "--output", "o")).values["numRepeats"] == 2


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_files_as_windows_saves_them(tmp_path, encoding, end):
    (tmp_path / "a.toml").write_bytes(f"# café{end}rank\xa0= 3{end}".encode(encoding))
    assert read_toml(str(tmp_path / "a.toml")) == {"rank": 3}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("numMedoid = 3", "a.toml: train has no setting 'numMedoid'. Did you mean 'numMedoids'?"),
        ("numMedoids = 0", "a.toml: numMedoids must be a whole number of at least 1, not 0."),
        ("overwrite = 1", "a.toml: overwrite must be true or false, not 1."),
        ("label-col = 'x'", "Did you mean 'label-cols'?"),
        ("[train]\nlong = true", "train has no setting 'long'"),
        ("cost = 3", "a.toml: the method glocal has no setting 'cost'."),
        ('method = "glocl"', "Did you mean 'glocal'?"),
        (
            "scaling = unit",
            "a.toml is not valid TOML: Invalid value (at line 1, column 11). A word needs quotes",
        ),
    ],
)
def test_a_bad_file_is_named_with_the_cause(run, text, message):
    Path("a.toml").write_text(text + "\n")
    assert message in run(*TRAIN, "--config", "a.toml", status=2).err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([*TRAIN, "--config", "b.toml"], "Cannot read b.toml"),
        ([*TRAIN, "--set", "rank"], "KEY=VALUE"),
        ([*TRAIN, "--label-col", "x"], "Did you mean '--label-cols'?"),
        (["trian"], "Did you mean 'train'?"),
        (["train"], "required: --input, --model"),
        ([], "required: COMMAND"),
        (["convert", "--input", "a.csv", "--output", "table:b"], "convert writes files"),
        ([*SCORE, "--top", "0"], "--top must be at least 1"),
        ([*SCORE, "--max-unusual", "10"], "a share from 0 to 1"),
        ([*SCORE, "--partition-by", "day"], "needs a table or a Parquet folder"),
        ([*SCORE, "--top", "3", "--explain"], "--explain does not go with --long"),
        (["convert", "--input", "a.csv", "--output", "b.arff"], "parquet, csv, tsv, jsonl"),
    ],
)
def test_bad_arguments(run, arguments, message):
    assert message in run(*arguments, status=2).err


def test_help_and_version(run):
    assert run("--version").out == f"spark-miml {__version__}\ndistance kernel: {kernel_name()}\n"
    for command in COMMANDS:
        assert f"usage: spark-miml {command}" in run(command, "--help").out
