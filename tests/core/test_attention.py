"""The attention view: its network against naive formulas, and what it holds out."""

from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from spark_miml.core.data.bags import Bags
from spark_miml.core.data.dataset import Dataset
from spark_miml.core.data.hashing import subject_keys
from spark_miml.core.flow.preparation import prepared
from spark_miml.core.numerics.adam import Adam
from spark_miml.core.objectives.labels import Labels
from spark_miml.core.params import Settings
from spark_miml.core.views import attention
from spark_miml.core.views.network import HEADS, Network
from tests.samples import dataset, in_blocks, train

RANDOM = np.random.default_rng(0)
UNITS = 2 * HEADS
NETWORK = Network(
    *(RANDOM.normal(size=shape) for shape in ((3, UNITS), UNITS, (UNITS, HEADS), (UNITS, 2), 2))
)
BAGS = [RANDOM.normal(size=(size, 3)) for size in (1, 2, 5, 3)]


def naive_logits(network, bag, mask=1.0):
    hidden = np.maximum(bag @ network.encoder + network.encoder_bias, 0)
    shares = softmax(hidden @ network.attention, axis=0)
    pooled = np.array([shares[:, unit // 2] @ hidden[:, unit] for unit in range(UNITS)])
    return pooled * mask @ network.decoder + network.decoder_bias


def test_logits_follow_their_formula(monkeypatch):
    monkeypatch.setattr("spark_miml.core.views.network._ENCODED_AT_ONCE", 4)
    bags = [*BAGS[1:], 30 * BAGS[2]]  # in the last, one instance takes all of a head's attention
    np.testing.assert_allclose(NETWORK.logits(Bags.of(bags)), [naive_logits(NETWORK, bag) for bag in bags])


def test_gradients_equal_finite_differences():
    known, mask = RANDOM.random((4, 2)) * [[1, 1], [0, 1], [1, 0], [1, 1]], RANDOM.random((4, UNITS))
    positives = known * RANDOM.random((4, 2))

    def loss(name, change):
        network = replace(NETWORK, **{name: getattr(NETWORK, name) + change})
        logits = np.array([naive_logits(network, *pair) for pair in zip(BAGS, mask, strict=True)])
        return np.sum(positives * np.logaddexp(0, -logits) + (known - positives) * np.logaddexp(0, logits))

    for name, gradient in zip(
        vars(NETWORK), NETWORK.gradients(Bags.of(BAGS), positives, known, mask), strict=True
    ):
        step = 1e-6 * RANDOM.normal(size=gradient.shape)
        assert np.vdot(gradient, step) == pytest.approx((loss(name, step) - loss(name, -step)) / 2, rel=1e-5)


def test_adam_follows_its_formula():
    found, expected, mean, square = np.ones((2, 3)), np.ones((2, 3)), 0, 0
    adam = Adam([found], decay=0.5)
    for step, gradient in enumerate(RANDOM.normal(size=(5, 2, 3)), 1):
        mean, square = 0.9 * mean + 0.1 * gradient, 0.99 * square + 0.01 * gradient**2
        expected -= 0.1 * (
            0.5 * expected + mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.99**step)) + 1e-8)
        )
        adam.step([gradient.copy()], 0.1)
    np.testing.assert_allclose(found, expected)


def marked(count, seed, width=6):
    """Label j applies when the bag's instance j stands out in feature j."""
    random = np.random.default_rng(seed)
    y, bags = random.random((count, 2)) < 0.4, random.normal(size=(count, 4, width))
    bags[:, :2, :2] += 5 * y[:, :, None] * np.eye(2)
    return list(bags), np.where(y, 1, -1).astype(np.int8)


@pytest.fixture
def run_on():
    with ExitStack() as stack:
        yield lambda data: stack.enter_context(prepared(data, [Settings(scaling="none")], Labels()))


@pytest.fixture
def small_sample(monkeypatch):
    for module in ("data.survey", "flow.preparation", "flow.run", "views.attention"):
        monkeypatch.setattr(f"spark_miml.core.{module}.SAMPLED_BAGS", 100)
    monkeypatch.setattr("spark_miml.core.data.rare._PER_LABEL", 5)


@pytest.fixture
def few_steps(monkeypatch):
    monkeypatch.setattr(attention, "_FEWEST_STEPS", 1)


def test_bags_past_the_sample_and_past_one_load_are_learned_in_any_order(small_sample, monkeypatch):
    monkeypatch.setattr(attention, "_LOAD_BAGS", 250)
    (bags, y), (new, truth) = marked(700, 0), marked(200, 1)
    seen, step = set(), attention.Trainer.step

    def recorded(self, bags, *rest):
        seen.update(bags.instances[bags.offsets[:-1], 0].tolist())
        step(self, bags, *rest)

    monkeypatch.setattr(attention.Trainer, "step", recorded)
    model = train("glocal", dataset(bags, y), views="attention", scaling="none")
    assert len(seen) == 700
    assert len(model.scorer.heads["attention"].networks) == 2
    scores = model.scores(Bags.of(new))
    assert roc_auc_score(truth, scores) > 0.98
    tops = model.instance_scores(Bags.of(new)).reshape(200, 4, 2).argmax(axis=1)
    assert np.mean((tops == [0, 1])[truth > 0]) > 0.95
    shuffled = in_blocks(dataset([bag[::-1] for bag in bags], y), 5)
    again = train("glocal", shuffled, views="attention", scaling="none")
    np.testing.assert_allclose(again.scores(Bags.of(new)), scores, atol=1e-5)


def test_a_weight_of_two_acts_as_a_copy(few_steps):
    (bags, y), new = marked(40, 0), Bags.of(marked(9, 1)[0])
    weighted, copied = (
        dataset(bags, y, 1.0 + (np.arange(40) < 9)),
        dataset(bags + bags[:9], np.vstack([y, y[:9]])),
    )
    scores = [
        train("glocal", data, views="attention", scaling="none").scores(new) for data in (weighted, copied)
    ]
    np.testing.assert_allclose(*scores, atol=1e-9)


@pytest.mark.parametrize(("subjects", "size", "named"), [(30, 20, True), (800, 2, True), (30, 20, False)])
def test_held_out_scores_come_from_networks_that_never_saw_the_subject(
    run_on, small_sample, few_steps, monkeypatch, subjects, size, named
):
    """A subject's bags look alike, and share labels that no other subject has."""
    random, owners = np.random.default_rng(0), np.arange(subjects * size) // size
    bags = random.normal(size=(subjects, 1, 40))[owners] + random.normal(0, 0.05, (len(owners), 2, 40))
    y = random.choice(np.array([-1, 1], np.int8), (subjects, 30))[owners]
    seen, step = {}, attention.Trainer.step

    def recorded(self, bags, positives, *rest):
        seen.setdefault(self, set()).update(map(bytes, positives > 0))
        step(self, bags, positives, *rest)

    monkeypatch.setattr(attention.Trainer, "step", recorded)
    keys = subject_keys(map(str, owners)) if named else None
    run = run_on(Dataset.of(Bags.of(bags), y, range(30), subjects=keys))
    candidate, sample = attention.ATTENTION.attempt(run), run.sample
    networks = candidate.train()[0].head.networks.values()
    scores = np.array([network.logits(sample.x) / 4 for network in networks])
    for i, held_out in enumerate(candidate.held_out):
        (scorer,) = np.flatnonzero(np.isclose(scores[:, i], held_out, rtol=0, atol=1e-9).all(axis=1))
        assert bytes(sample.signs[i] > 0) not in list(seen.values())[scorer]
    assert len(list(seen.values())[-1]) == subjects
    assert len(seen) == (2 if subjects > 100 else 4)


@pytest.mark.parametrize(("count", "width", "suits"), [(300, 32, True), (150, 32, False), (300, 8, False)])
def test_auto_tries_it_on_many_bags_of_wide_instances(small_sample, count, width, suits, run_on):
    assert attention.ATTENTION.suits(run_on(dataset(*marked(count, 0, width)))) == suits
