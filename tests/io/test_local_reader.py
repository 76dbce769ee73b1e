import gzip
import logging
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spark_miml import InputError
from spark_miml.io.formats import detection as formats
from spark_miml.io.local_reader import read_local
from tests.io.samples import ARFF, BAGS, BODY, CSV, FLAGS, REFUSED, SAME, UNLABELLED, local_rows, save


@pytest.mark.parametrize("case", SAME)
def test_ordinary_variations_read_as_the_clean_file(tmp_path, case):
    path, options = save(tmp_path, *SAME[case])
    assert local_rows(path, **options) == BAGS


@pytest.mark.parametrize("case", REFUSED)
def test_bad_files_get_one_line_with_the_cause(tmp_path, case):
    files, options, message = REFUSED[case]
    path, options = save(tmp_path, files, options)
    with pytest.raises(InputError, match=message) as caught:
        read_local(path, **options)
    assert "\n" not in str(caught.value)


def read(tmp_path, name, text, **options):
    path, options = save(tmp_path, {name: text}, options)
    return read_local(path, **options)


def test_a_missing_file_suggests_its_neighbour(tmp_path):
    (tmp_path / "ponds.csv").write_text("")
    with pytest.raises(InputError, match=r"does not exist\. Did you mean 'ponds\.csv'"):
        read_local(tmp_path / "pond.csv")


def test_without_a_header_columns_go_by_position(tmp_path):
    found = read(tmp_path, "a.csv", BODY, id_col=0, label_cols="3..4")
    assert (found.ids, found.feature_names) == (["007", "Étang nord", "b3"], None)
    assert (found.label_names, found.labels.tolist()) == (["label1", "label2"], [[1, 1], [0, 0], [0, 1]])


def test_features_come_in_the_order_and_spelling_given(tmp_path):
    found = read(tmp_path, "a.csv", CSV, feature_cols=["MASS", "l*"], label_cols="")
    assert (found.feature_names, found.labels) == (["MASS", "length"], None)
    assert found.bags[1].tolist() == [[15.75, 0.5]]


def test_a_flag_column_is_a_feature_once_the_labels_are_named_and_that_is_said(tmp_path, caplog):
    with caplog.at_level(logging.INFO, "spark_miml"):
        assert read(tmp_path, "a.csv", CSV, label_cols="frog").feature_names == ["length", "mass", "bird"]
    assert "0/1 columns taken as features" in caplog.text


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("a.csv", CSV.replace("15.75,0,0", "15.75,?,0"), FLAGS),
        ("a.csv", CSV.replace("15.75,0,0", "15.75,,0"), FLAGS),
        ("a.arff", ARFF.replace('15.75",0,0', '15.75",0,?'), {}),
    ],
)
def test_unknown_labels_are_nan(tmp_path, name, text, options):
    np.testing.assert_equal(read(tmp_path, name, text, **options).labels, [[1, 1], [np.nan, 0], [0, 1]])


def test_an_unlisted_bag_can_be_unknown(tmp_path):
    files = {"a.csv": UNLABELLED, "l.csv": 'id,label\n007,"Wren, Pacific"\n007,frog\nb3,frog\n'}
    path, options = save(tmp_path, files, {"labels": "l.csv", "unlisted": "unknown"})
    found = read_local(path, **options)
    assert found.label_names == ["Wren, Pacific", "frog"]
    np.testing.assert_equal(found.labels, [[1, 1], [np.nan, np.nan], [0, 1]])


def test_a_label_file_can_list_unknown_labels(tmp_path):
    files = {"a.csv": "id,x\na,2\nb,3\n", "l.csv": "id,labels,unknownLabels\na,owl,frog\nb,frog,\n"}
    path, options = save(tmp_path, files, {"labels": "l.csv"})
    np.testing.assert_equal(read_local(path, **options).labels, [[np.nan, 1], [1, 0]])


@pytest.mark.parametrize(
    ("text", "options", "value"),
    [
        ("id;x\na;1,234\n", {}, 1.234),
        ("id,x\na,1.234\n", {}, 1.234),
        ("id\tx\na\t1,234\n", {"decimal": ","}, 1.234),
        ("id\tx\na\t1,234\n", {"decimal": "."}, 1234),
        ("id;x\na;1.234\nb;0.5\n", {}, 1.234),
        ("id;x\na;1,5E-3\n", {}, 0.0015),
    ],
)
def test_decimal_marks(tmp_path, text, options, value):
    assert read(tmp_path, "a.csv", text, **options).bags[0].tolist() == [[value]]


def test_a_named_encoding(tmp_path):
    assert read(tmp_path, "a.csv", "id,x\nПруд,2\n".encode("cp1251"), encoding="cp1251").ids == ["Пруд"]


@pytest.mark.parametrize(
    ("values", "cells", "names", "matrix"),
    [
        ("{0,1}", "1 0 ?", ["class"], [[1], [0], [np.nan]]),
        ("{1,0}", "1 0 0", ["class"], [[1], [0], [0]]),
        ("{yes,no}", "yes no ?", ["no", "yes"], [[0, 1], [1, 0], [np.nan, np.nan]]),
        ("{0,1,2}", "2 0 0", ["0", "1", "2"], [[0, 0, 1], [1, 0, 0], [1, 0, 0]]),
    ],
)
def test_weka_class(tmp_path, values, cells, names, matrix):
    top = ARFF.split("@attribute frog")[0] + f"@attribute class {values}\n@data\n"
    found = read(tmp_path, "a.arff", top + "".join(f'b3,"1,2",{cell}\n' for cell in cells.split()))
    assert found.label_names == names
    np.testing.assert_equal(found.labels, matrix)


def test_parquet_with_one_row_an_instance_and_partition_folders(tmp_path):
    rows = {"id": [7, 8, 7], "x": [1.5, 2, 3], "n": [5, 6, 7], "ok": [True, False, True], "day": [3, 3, 3]}
    pq.write_to_dataset(pa.table(rows), tmp_path / "a", partition_cols=["day"])
    assert local_rows(tmp_path / "a", label_cols="ok") == [
        (7, [[1.5, 5], [3, 7]], ["ok"], []),
        (8, [[2, 6]], [], []),
    ]


def test_parquet_labels_keep_their_type_and_a_bad_bag_is_named(tmp_path):
    pq.write_table(pa.table({"bag": [[[1, 2]], [[3, 4]]], "labels": [[10, 9], None]}), tmp_path / "a.parquet")
    assert local_rows(tmp_path / "a.parquet") == [("1", [[1, 2]], [9, 10], []), ("2", [[3, 4]], [], [9, 10])]
    pq.write_table(pa.table({"id": ["a", "b"], "bag": [[[1.0, 2.0]], None]}), tmp_path / "a.parquet")
    with pytest.raises(InputError, match=r"a\.parquet: bag 'b' is null"):
        read_local(tmp_path / "a.parquet")


@pytest.mark.parametrize("name", ["a.arff", "a.mat"])
def test_a_file_past_the_limit_is_refused_unread(tmp_path, name):
    with open(tmp_path / name, "wb") as file:
        file.truncate(formats.MOST_BYTES + 1)
    with pytest.raises(InputError, match=r"limit of 200 MB.*Parquet"):
        read_local(tmp_path / name)


def test_a_small_file_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "MOST_BYTES", 10_000)
    with pytest.raises(InputError, match="past the limit"):
        read(tmp_path, "a.arff.gz", gzip.compress(ARFF.encode() + b"\n" * 20_000))
    monkeypatch.setattr(formats, "MOST_VALUES", 50)
    with pytest.raises(InputError, match="limit of 50 values"):
        read(tmp_path, "a.arff", ARFF.replace("4,0", "{}\\n" * 30))


def test_reading_does_not_import_spark():
    code = "import sys, spark_miml.io.local_reader; print({'pyspark', 'py4j'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


PUBLIC = {
    "scene": ([("scene.arff", {}), ("scene.mat", {})], 2000, (18000, 15), 5),
    "reuters": ([("reuters.arff", {}), ("reuters.mat", {})], 2000, (7119, 243), 7),
    "birds": ([("birds.arff", {}), ("birds.csv", {})], 257, (2062, 38), 19),
    "musk": ([("musk1.arff", {}), ("musk1.csv", {"id_col": 1, "label_cols": 0})], 92, (476, 166), 1),
    "geobacter": ([("geobacter.parquet", {})], 379, (1214, 216), 320),
}


@pytest.mark.parametrize("name", PUBLIC)
def test_every_form_of_a_public_set_gives_the_same_bags(data_dir, name):
    forms, count, shape, labels = PUBLIC[name]
    first, *others = (read_local(data_dir / name / file, **options) for file, options in forms)
    assert (len(first.bags), np.vstack(first.bags).shape, first.labels.shape) == (
        count,
        shape,
        (count, labels),
    )
    for other in others:
        assert other.label_names == first.label_names
        np.testing.assert_equal(other.labels, first.labels)
        np.testing.assert_equal(other.bags, first.bags)


def test_the_birds_split_is_the_whole_set(data_dir):
    train, test, whole = (
        local_rows(data_dir / "birds" / f"{name}.arff") for name in ("train", "test", "birds")
    )
    assert (len(train), len(test)) == (205, 52)
    assert sorted(train + test) == sorted(whole)
