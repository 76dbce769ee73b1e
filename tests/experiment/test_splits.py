"""Making splits, and writing and reading them as a file."""

import numpy as np
import pytest

from spark_miml import InputError
from spark_miml.experiment.plan import Protocol
from spark_miml.experiment.split_file import read_splits, splits_text
from spark_miml.experiment.splits import TEST, TRAIN, UNUSED, by_time, hide_labels, make_splits
from spark_miml.experiment.units import units_of
from spark_miml.io.storage.publish import LocalFileSystem

Y = np.where(np.random.default_rng(0).random((203, 4)) < [0.5, 0.2, 0.1, 0.03], 1, -1).astype(np.int8)


def test_splits_by_time_test_on_the_latest_cutoffs_of_other_subjects():
    subjects, cutoffs = np.divmod(np.arange(200), 8)
    assert by_time(cutoffs, 0.75, None).roles.tolist() == [np.where(cutoffs < 6, TRAIN, TEST).tolist()]
    assert (by_time(cutoffs, 0.99, None).roles[0] == TEST).tolist() == (cutoffs == 7).tolist()
    splits = by_time(cutoffs, 0.75, make_splits(Protocol(numFolds=5), Y[:200], 8 * subjects))
    assert (splits.go_forward(cutoffs), splits.cut_subjects(subjects + 1)) == (True, 0)
    assert (splits.roles == TEST).sum(axis=0).tolist() == (cutoffs >= 6).tolist()
    assert (splits.roles == TRAIN).sum(axis=0).tolist() == (4 * (cutoffs < 6)).tolist()


def test_the_default_splits_are_numpys_permutations():
    splits = make_splits(Protocol(), Y)
    assert len(splits.names) == 10
    for seed, roles in enumerate(splits.roles):
        order = np.random.default_rng(seed).permutation(203)
        assert set(np.flatnonzero(roles == TRAIN)) == set(order[:152])
        assert set(np.flatnonzero(roles == TEST)) == set(order[152:])
    np.testing.assert_array_equal(make_splits(Protocol(2, splitSeed=8), Y).roles, splits.roles[8:])


def test_hiding_follows_one_random_matrix_whatever_the_slices(monkeypatch):
    monkeypatch.setattr("spark_miml.core.data.blocks.WORK_BYTES", 1000)
    kept = np.random.default_rng(1003).random(Y.shape) < 0.3
    np.testing.assert_array_equal(hide_labels(Y, Protocol(knownRatio=0.3), 3), np.where(kept, Y, 0))


def test_folds_test_each_bag_once_and_share_out_each_label():
    y = Y.copy()
    y[:10] = 0
    tested = make_splits(Protocol(numFolds=5), y).roles == TEST
    assert (tested.sum(axis=0) == 1).all()
    assert np.ptp(tested.sum(axis=1)) <= 1
    assert np.ptp(tested.astype(int) @ (y > 0), axis=0).max() <= 1
    assert (tested != (make_splits(Protocol(numFolds=5, splitSeed=1), y).roles == TEST)).any()


@pytest.mark.parametrize("protocol", [Protocol(), Protocol(numFolds=4)])
def test_a_subjects_bags_stay_on_one_side(protocol):
    subjects = np.random.default_rng(0).integers(1, 41, len(Y)).astype(np.uint64)
    splits = make_splits(protocol, Y, units_of(None, np.arange(len(Y)), subjects))
    for roles in splits.roles:
        assert not set(subjects[roles == TRAIN]) & set(subjects[roles == TEST])
        assert np.mean(roles == TRAIN) == pytest.approx(0.75, abs=0.08)
    assert splits.cut_subjects(subjects) == 0 < make_splits(protocol, Y).cut_subjects(subjects)
    with pytest.raises(InputError, match=r"one subject|only 1 subjects"):
        make_splits(protocol, Y, np.zeros(len(Y), int))


def test_splits_that_cannot_be_used_are_refused():
    with pytest.raises(InputError, match="numFolds is 5, but there are only 3 bags"):
        make_splits(Protocol(numFolds=5), Y[:3])
    with pytest.raises(InputError, match="'split1' has no labelled bag to train on"):
        make_splits(Protocol(), Y[:1]).check(Y[:1])


@pytest.fixture
def read(tmp_path):
    def read(text, ids=("a", "b", "c"), encoding="utf-8"):
        (tmp_path / "splits.csv").write_bytes(text.encode(encoding))
        return read_splits(LocalFileSystem(), str(tmp_path / "splits.csv"), list(ids))

    return read


@pytest.mark.parametrize(
    "ids",
    [
        ["=1+1", 'a,"b"', "山", "007", "7", "-3", "two\nlines", "NA"],
        [None] * 8,
        ["same"] * 8,
        [None, *"abcdefg"],
    ],
)
def test_written_splits_read_back(read, ids):
    splits = make_splits(Protocol(3), Y[:8])
    splits.roles[0, 2] = splits.roles[:, 3] = UNUSED
    text = splits_text(splits, ids)
    assert '"=1' not in text
    found = read(text, ids)
    assert (found.names, found.roles.tolist()) == (splits.names, splits.roles.tolist())


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("id,A,B\nc,test,\na,train,test\nb,train,train\n", "utf-8"),
        (
            "My splits\r\n\r\nBag ID;A;B;\r\na;Train; TEST;\r\n;;;\r\nb;train;train;\r\nc;test;NA;",
            "utf-8-sig",
        ),
        ("row\tA\tB\n1.0\ttrain\ttest\n3.0\ttest\t\n2.0\ttrain\ttrain\n", "utf-16"),
        (",id,A,B\n0,a,train,test\n1,b,train,train\n2,c,test,\n", "utf-8"),
        ("id,A,notes,B\na,train,café,test\nb,train,,train\nc,test,redo,\n\n", "cp1252"),
    ],
)
def test_files_as_people_save_them(read, text, encoding):
    found = read(text, encoding=encoding)
    assert (found.names, found.roles.tolist()) == (["A", "B"], [[TRAIN, TRAIN, TEST], [TEST, TRAIN, UNUSED]])


@pytest.mark.parametrize(
    "text",
    [
        ",train,val,test\nd,False,False,True\na,True,False,False\nb,True,False,False\nc,False,True,False\n",
        "id,Train,Test\na,1,0\nb,1,0\nc,1,\nd,0,1\n",
        ",train,val,test\n0,a,c,d\n1,b,,\n",
        "test;train\nd;a\n;b\n;c\n",
        "id,split\na,train\nb,train\nc,val\nd,test\n",
    ],
)
def test_one_split_as_flags_as_lists_or_with_validation_bags(read, text):
    assert read(text, "abcd").roles.tolist() == [[TRAIN, TRAIN, TRAIN, TEST]]


def test_a_column_of_folds_gives_a_split_for_each(read, caplog):
    found = read("id,Fold,site\nb,2,north\na,10,south\nc,,north\n")
    assert "are ignored: 'site'" in caplog.text
    assert found.roles.tolist() == [[TRAIN, TEST, UNUSED], [TEST, TRAIN, UNUSED]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("id,A\na,train\nb,test\n", "no line for the id 'c'"),
        ("id,A\na,train\nb,test\nx,test\n", "line 4: no bag has the id 'x'"),
        ("id,A\na,train\nb,test\na,test\n", "line 4: the id 'a' is also on line 2"),
        ("id,A\na,train\nb,later\nc,test\n", "line 3: the column 'A' holds 'later'"),
        ("train,test\na,b\nc,c\n", "line 3: the id 'c' is also on line 3"),
        ("id,train,test\na,1,0\nb,1,1\nc,0,1\n", "line 3: the bag is in several parts"),
        ("row,A\n0,train\n1,test\n2,test\n", "line 2: no bag has the row '0'"),
        ("name,A\na,train\nb,test\nc,test\n", "must name its bags by a column 'id'"),
        ("id,row\na,1\nb,2\nc,3\n", "holds 0 splits"),
        ("id,A,A\na,train,test\nb,test,train\nc,test,train\n", "2 columns named 'A'"),
    ],
)
def test_faults_are_named(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)
