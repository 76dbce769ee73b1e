import json
import logging
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spark_miml import InputError, local
from spark_miml.io.formats import delimited
from tests.io.helpers import local_rows, save
from tests.io.samples import ARFF, BAGS, BODY, CSV, FLAGS, REFUSED, SAME, UNLABELLED


@pytest.mark.parametrize("case", SAME)
def test_ordinary_variations_read_as_the_clean_file(tmp_path, case):
    path, options = save(tmp_path, *SAME[case])
    assert local_rows(path, **options) == BAGS


@pytest.mark.parametrize("case", REFUSED)
def test_bad_files_get_one_line_with_the_cause(tmp_path, case):
    files, options, message = REFUSED[case]
    path, options = save(tmp_path, files, options)
    with pytest.raises(InputError, match=message) as caught:
        local.read_bags(path, **options)
    assert "\n" not in str(caught.value)


def read(tmp_path, name, text, **options):
    path, options = save(tmp_path, {name: text}, options)
    return local.read_bags(path, **options)


def test_a_missing_file_suggests_its_neighbour(tmp_path):
    (tmp_path / "ponds.csv").write_text("")
    with pytest.raises(InputError, match=r"does not exist\. Did you mean 'ponds\.csv'"):
        local.read_bags(tmp_path / "pond.csv")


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
    found = local.read_bags(path, **options)
    assert found.label_names == ["Wren, Pacific", "frog"]
    np.testing.assert_equal(found.labels, [[1, 1], [np.nan, np.nan], [0, 1]])


def test_a_label_file_can_list_unknown_labels(tmp_path):
    files = {"a.csv": "id,x\na,2\nb,3\n", "l.csv": "id,labels,unknownLabels\na,owl,frog\nb,frog,\n"}
    path, options = save(tmp_path, files, {"labels": "l.csv"})
    np.testing.assert_equal(local.read_bags(path, **options).labels, [[np.nan, 1], [1, 0]])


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
        local.read_bags(tmp_path / "a.parquet")


@pytest.mark.parametrize(
    "cells",
    [
        ("[1, 0, 1]", "[0, 0, 0]", "[0, 1, 0]"),
        ("[1. 0. 1.]", "[0. 0. 0.]", "[0. 1. 0.]"),
        ("(True, False, True)", "(False, False, False)", "(False, True, False)"),
        ("1 -1 1", "-1 -1 -1", "-1 1 -1"),
        ("1|0|1", "0|0|0", "0|1|0"),
    ],
)
def test_indicator_vectors_are_a_label_for_each_place(tmp_path, cells):
    rows = "".join(f'b{at},2,"{cell}"\n' for at, cell in enumerate(cells))
    found = read(tmp_path, "a.csv", "id,x,labels\n" + rows)
    assert found.label_names == ["label1", "label2", "label3"]
    assert found.labels.tolist() == [[1, 0, 1], [0, 0, 0], [0, 1, 0]]


@pytest.mark.parametrize(
    ("lists", "declared", "names", "matrix"),
    [
        ([[1, 0], [0, 1]], None, ["label1", "label2"], [[1, 0], [0, 1]]),
        ([[1, 0], [1, 1]], ["owl", "frog"], ["frog", "owl"], [[0, 1], [1, 1]]),
        ([[1, 0], [1]], None, [0, 1], [[1, 1], [0, 1]]),
        ([[0], [1]], None, [0, 1], [[1, 0], [0, 1]]),
    ],
)
def test_sets_of_the_labels_0_and_1_are_told_from_indicators(tmp_path, lists, declared, names, matrix):
    extra = {"labelNames": declared} if declared else {}
    found = read(
        tmp_path, "a.jsonl", "\n".join(json.dumps({"bag": [[2]], "labels": own} | extra) for own in lists)
    )
    assert (found.label_names, found.labels.tolist()) == (names, matrix)


@pytest.mark.parametrize(
    ("cells", "warns"),
    [
        ("4 17,4,9 17", True),
        ("cat+dog,cat,dog", True),
        ("barn owl,tree frog,newt", False),
        ("type 1,type 2", False),
    ],
)
def test_cells_that_look_like_lists_get_a_warning(tmp_path, caplog, cells, warns):
    rows = "".join(f"b{at},2,{cell}\n" for at, cell in enumerate(cells.split(",")))
    assert read(tmp_path, "a.csv", "id,x,labels\n" + rows).label_names == sorted(cells.split(","))
    assert ("--label-sep" in caplog.text) == warns


def test_labels_that_may_be_one_get_a_warning(tmp_path, caplog):
    assert (
        len(read(tmp_path, "a.csv", "id,x,labels\na,2,frog\nb,2,Frog.\nc,2,CD4+\nd,2,CD4-\n").label_names)
        == 4
    )
    assert "taken as different labels: ['Frog.', 'frog']." in caplog.text


def test_labels_by_position_may_start_with_0_1(tmp_path):
    path, options = save(tmp_path, {"a.arff": ARFF, "l.csv": "0,1\n1,1\n0,0\n"}, {"labels": "l.csv"})
    assert local.read_bags(path, **options).labels.tolist() == [[0, 1], [1, 1], [0, 0]]


@pytest.mark.parametrize("label", ["é", "Größe", "ação"])
def test_windows_1252_is_read_with_one_warning(tmp_path, caplog, label):
    assert read(tmp_path, "a.csv", f"id,x,label\na,2,{label}\n".encode("cp1252")).label_names == [label]
    assert caplog.text.count("reading it as Windows-1252") == 1


def test_another_legacy_encoding_gets_a_warning_that_shows_a_garbled_word(tmp_path, caplog):
    read(tmp_path, "a.csv", "id,x\nПруд,2\n".encode("cp1251"))
    assert "If 'Ïðóä' is wrong, give encoding (--encoding)" in caplog.text


def test_an_accent_far_into_the_file_settles_the_encoding(tmp_path):
    text = "id,x,note\n" + f"a,2,{'n' * 999}\n" * 1200 + "Étang,3,\n"
    assert read(tmp_path, "a.csv", text.encode("cp1252")).ids == ["a", "Étang"]


@pytest.mark.parametrize(
    "odd", ["", ",,", 'b,3,"two\n\nlines"', 'b, "3", "x,y"', "b,3,,,", 'b,3,5" nail', 'b,3,"x""\ny",']
)
def test_line_numbers_survive_batches_and_irregular_rows(tmp_path, monkeypatch, odd):
    monkeypatch.setattr(delimited, "_BATCH_CELLS", 9)
    for before in range(1, 6):
        text = "id,x,y\n" + "a,2,\n" * before + odd + "\n" + "c,4,\n" * 4
        assert len(read(tmp_path, "a.csv", text, feature_cols="x").ids) == 2 + odd.startswith("b")
        with pytest.raises(InputError, match=f"line {len(text.splitlines()) + 1}: .*'oops'"):
            read(tmp_path, "a.csv", text + "d,oops,\n", feature_cols="x")


def test_an_open_quote_never_swallows_the_next_row(tmp_path):
    with pytest.raises(InputError, match="line 3: a quote"):
        read(tmp_path, "a.csv", 'id,x,size,note\na,2,s,n\nb,3,5" nail,"open\nc,4,s,n\n')


def test_a_separator_may_be_any_character(tmp_path):
    assert read(tmp_path, "a.csv", "id¦x\na,b¦2\n", sep="¦").ids == ["a,b"]


def test_a_model_finds_its_features_in_a_file_that_has_them_in_another_order(tmp_path):
    rows = [(f"b{n}", n % 2 * 5 + n / 50, n % 3, "ab"[n % 2]) for n in range(20)]
    train = read(tmp_path, "a.csv", "id,x,y,class\n" + "".join("{},{},{},{}\n".format(*row) for row in rows))
    new = read(
        tmp_path, "b.csv", "id,y,x,class\n" + "".join("{0},{2},{1},{3}\n".format(*row) for row in rows)
    )
    model = local.MIMLGlocalClassifier(views="distances", scaling="none").fit(train.bags, train.labels)
    np.testing.assert_array_equal(model.decision_function(new.bags), model.decision_function(train.bags))
    assert (type(new.bags[0] * 2), type(new.bags[0].sum())) == (np.ndarray, np.float64)


def test_reading_does_not_import_spark():
    code = "import sys, spark_miml.local; print({'pyspark', 'py4j'} & set(sys.modules))"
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
    first, *others = (local.read_bags(data_dir / name / file, **options) for file, options in forms)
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
