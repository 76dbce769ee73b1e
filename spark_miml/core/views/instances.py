"""The `instances` view, for labels that one instance among many can cause.

Each instance x has a linear score w·φ(x) + b for each label. The bag's logit is the log-sum-exp of its
instances' scores, a smooth maximum, and training minimises the logistic loss plus an L2 penalty on w. φ(x) is
first the scaled x, and then a Gaussian kernel to some suspects (the Nyström method). The two logits are
blended.

The sample is fitted first: once without each of three folds, for held-out scores, and once whole. All four
fits share their passes. Each round scans the bags for suspects and lowers the penalty, until the held-out
AUC falls. The head is the mean of the four fits, which steadies it. If there are more bags than the sample,
the whole fit goes on with them instead.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from spark_miml.core.data.bags import Bags, singletons
from spark_miml.core.data.blocks import Block
from spark_miml.core.data.dataset import Dataset, Workers, add_all
from spark_miml.core.data.sampling import random_instances
from spark_miml.core.flow.candidates import Candidate, HeadFit, ViewSpec
from spark_miml.core.flow.run import Run
from spark_miml.core.heads.view import Costs
from spark_miml.core.medoids.centres import ROWS_PER_CENTRE, centres
from spark_miml.core.numerics.lbfgs import MEMORY, Search, minimise
from spark_miml.core.numerics.losses import LOG_LOSS, non_negative_fit
from spark_miml.core.validation.figures import Figure, area_under_roc
from spark_miml.core.views.instance_features import HalfWhitened, KernelFeatures, comparable_spreads
from spark_miml.core.views.instance_head import InstanceHead, soft_maximum
from spark_miml.core.views.suspects import SUSPECTS, first_guess, loss_sums, top_instances, working_set

_PROTOTYPES = 500
_KERNEL_BYTES, _FEWEST_PROTOTYPES = 2**30, 100  # the sample's kernel features are cached
_SPREAD_INSTANCES = 10_000  # from which the covariance is estimated
# On ‖w‖²/2, against the summed loss: one for each round.
_PENALTIES, _KERNEL_PENALTIES = (0.1, 0.01, 0.001), (0.01, 0.01)
_FOLDS = 3
_LEAST_SLOPE = 0.01  # so that the bags keep their order
_PASSES = 25  # the most in one round
_LATER_PASSES = 8  # the fewest over all the data
_LATER_INSTANCES = 1.5e7  # that those passes visit in all, within their bounds
_DRIVER_BYTES = 2**28  # up to which a working set is fitted on the driver
_AUTO_WORK = 2e5  # multiply-adds for an instance in one pass, up to which `auto` tries this view
_GUESS_WORK = 1e10  # multiply-adds of one round of ridge fits, up to which a first guess is made


@dataclass(frozen=True)
class _Round:
    features: KernelFeatures | None  # None for the linear scores
    penalty: float
    search: Search
    scans: np.ndarray  # the columns by which suspects were chosen
    logits: np.ndarray  # held out: sampled bags × labels


@dataclass(frozen=True)
class _Option:
    """One round, or the kernel's and the linear one together, and how well their logits rank."""

    rounds: Sequence[_Round]
    linear_share: float  # of the second
    logits: np.ndarray
    columns: np.ndarray  # for each label, the column of those that scores it
    signs: np.ndarray  # -1 for a class that is the other's absence
    area: Figure


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """Each number of threads rounds differently, and these fits magnify that into a different model."""
    with threadpool_limits(1):
        yield


class InstancesCandidate(Candidate):
    @_one_blas_thread()
    def __init__(self, run: Run) -> None:
        self._run, counts = run, run.counts
        self._labels = counts.varying if len(counts.varying) else np.zeros(1, np.int64)
        self._usual_logits = LOG_LOSS.margins(counts.means[self._labels])
        self._judged_labels = run.folds.judged_only(run.labels)
        self._small = SUSPECTS * len(self._labels)
        width = run.labelled.width if run.data.form.sparse else max(run.labelled.width, _PROTOTYPES)
        nbytes = 8 * width * (_FOLDS + 1) * len(self._labels)
        run.workers.limits.require(
            f"The instances view with {width:,} features and {len(self._labels):,} labels",
            "Leave it out of views, or raise the limit.",
            driver=(2 * MEMORY + 16) * nbytes, worker=8 * nbytes, result=nbytes,
        )  # fmt: skip
        drawn = singletons(run.instances(_SPREAD_INSTANCES))
        # The automatic scaling is chosen by distances between whole bags, which say little of one instance.
        own_scaling = run.settings.scaling == "auto" and not drawn.is_sparse
        first = comparable_spreads(drawn.instances) if own_scaling else run.scaler
        self._scaler, bags = HalfWhitened.of(first, drawn), run.sampled
        if run.sample_is_whole:
            bags = run.sample.labelled_dataset(Workers(run.workers.limits))
        phase = run.workers.phase("instances", "Fitting the sample's instances")
        with phase, bags.map(self._scaler.block).cached() as scaled:
            best = self._best_round(scaled, None, _PENALTIES, self._start(scaled))
            if not drawn.is_sparse:
                point = best.rounds[0].search.point
                features = KernelFeatures.of(self._prototypes(scaled, point[:-1, -len(self._labels) :]))
                with replace(scaled.through(features.blocks), width=features.kernel.width).cached() as data:
                    curved = self._best_round(data, features, _KERNEL_PENALTIES, features.imitating(point))
                best = self._blend(curved, best)
        self._best, self._head = best, self._head_of(best)
        self.held_out = self._head.of_logits(best.logits)

    @property
    def scoring_costs(self) -> Costs:
        return self._head.costs(self._run.shape)

    def _prototypes(self, scaled: Dataset, w: np.ndarray) -> Bags:
        """Drawn from the bags' top instances, which are those that the kernel must tell apart."""
        run = self._run
        room = _KERNEL_BYTES // (4 * run.chosen.instances())
        count = int(np.clip(room, _FEWEST_PROTOTYPES, _PROTOTYPES))
        drawn = ROWS_PER_CENTRE * count if run.hides_rows else count
        a_bag = -(-drawn // len(run.labels))
        each = max(2, -(-a_bag // len(self._labels)))
        tops = run.gather(scaled.map(partial(top_instances, w, each, a_bag)), a_bag * scaled.width)
        x = random_instances(tops.x, drawn, run.settings.random_state)
        return singletons(centres(x, count) if run.hides_rows else x)

    def _blend(self, curved: _Option, plain: _Option) -> _Option:
        """The weights are those of a logistic regression on both held-out logits."""
        sample, better = self._judged_labels, max(curved, plain, key=lambda each: each.area.value)
        columns, signs = better.columns, better.signs
        logits = [(signs * each.logits[:, columns]).ravel() for each in (curved, plain)]
        x, known = np.array([*logits, np.tile(signs, len(sample))]), (sample.known * np.abs(signs)).ravel()
        truth = sample.targets.ravel()
        weights = non_negative_fit(LOG_LOSS, x, truth, known / (known.sum() or 1), 1e-6, free=1)[0][:2]
        if weights.all():
            return self._judged(*curved.rounds, *plain.rounds, linear_share=weights[1] / weights.sum())
        return curved if weights[0] else plain

    def _gain(self, new: _Option, old: _Option) -> float:
        """In standard errors of the held-out AUC."""
        return self._run.folds.standard_errors(self._run.labels, new.area.terms - old.area.terms)

    def _best_round(
        self, data: Dataset, features: KernelFeatures | None, penalties: Sequence[float], point: np.ndarray
    ) -> _Option:
        """Goes on until a round does worse than the last."""
        scans, weight, best = point[:-1, :0], self._run.labels.weights.sum(), None
        for penalty in penalties:
            if point[:-1].any():  # without suspects, a round fits the bags' means
                scans = np.hstack([scans[:, -point.shape[1] :], point[:-1]])
            with self._working_set(data, scans) as working:
                search = self._minimise(working, penalty, Search(point), _PASSES, weight)
            point = search.point
            fitted = self._judged(_Round(features, penalty, search, scans, self._held_out(data, point)))
            if best and self._gain(fitted, best) < -1:
                break
            best = fitted
        assert best
        return best

    def _start(self, data: Dataset) -> np.ndarray:
        run, counts = self._run, self._run.counts
        point = np.zeros((data.width + 1, (_FOLDS + 1) * len(self._labels)))
        point[-1] = np.tile(self._usual_logits - np.log(counts.bag_size), _FOLDS + 1)
        work = point.size * data.width * max(len(run.labels), data.width)
        if counts.bag_size > 2 * SUSPECTS and work <= _GUESS_WORK and not run.data.form.sparse:
            w = first_guess(data, run.gather, self._labels, run.folds, _FOLDS + 1)
            point[:-1] = w * np.sqrt(data.width) / np.maximum(np.linalg.norm(w, axis=0), 1e-300)
        return point

    def _working_set(self, data: Dataset, scans: np.ndarray) -> AbstractContextManager[Dataset]:
        """A small one comes to the driver, where a pass costs no job and sums in a fixed order."""
        run = self._run
        working = data.map(partial(working_set, scans, self._small))
        instance_bytes = run.data.instance_bytes if run.data.form.sparse else 4 * data.width
        nbytes = instance_bytes * run.chosen.instances(self._small * (_FOLDS + 1))
        if (
            run.sample_is_whole
            or nbytes > _DRIVER_BYTES
            or run.workers.limits.shortage(3 * nbytes, 3 * nbytes, nbytes)
        ):
            return working.cached()
        gathered = run.gather(working, nbytes / 8 / len(run.chosen))
        return nullcontext(gathered.labelled_dataset(Workers(run.workers.limits)))

    def _minimise(
        self,
        data: Dataset,
        penalty: float,
        start: Search,
        passes: int,
        weight: float,
        kernel: KernelFeatures | None = None,
    ) -> Search:
        """`data` is a working set. Or with `kernel`, it has whole bags, whose features each pass computes."""
        run, data = self._run, data.through(kernel.kernel_values) if kernel else data
        penalty *= run.labels.weights.mean()

        def objective(point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            run.workers.progress("Fitting the instances' scores")
            at = kernel.coefficients(point) if kernel else point
            loss, gradient = data.fold(partial(loss_sums, at, self._labels, run.folds), add_all, at.nbytes)
            w, gradient = point[:-1], kernel.gradient(gradient) if kernel else gradient
            gradient[:-1] += penalty * w
            return (loss + penalty / 2 * np.einsum("ij,ij->j", w, w)) / weight, gradient / weight

        return minimise(objective, start, passes)

    def _held_out(self, data: Dataset, point: np.ndarray) -> np.ndarray:
        """One scan for the logits of whole bags, each from the fit without its fold."""
        run = self._run
        sample = run.gather(data.map(partial(_bag_logits, point)), point.shape[1])
        by_fit = sample.x.reshape(len(sample), _FOLDS + 1, -1)
        logits = by_fit[np.arange(len(sample)), run.folds.masks(sample, _FOLDS)[1].argmax(axis=1)]
        return logits - run.folds.intercept_shifts(sample, _FOLDS)[:, self._labels]

    def _judged(self, *rounds: _Round, linear_share: float = 0.0) -> _Option:
        run, varying, count = self._run, self._run.counts.varying, len(self._run.counts.means)
        logits = (1 - linear_share) * rounds[0].logits + linear_share * rounds[-1].logits
        columns, signs = np.zeros(count, np.int64), np.zeros(count)
        columns[varying], signs[varying] = range(len(varying)), 1
        options = [(columns, signs)]
        if run.objective.one_class and len(varying) == 2:
            # Of two classes, one is caused by instances and the other is their absence: find out which.
            options = [(np.full(count, at), signs * np.where(columns == at, 1, -1)) for at in (0, 1)]
        judged = [
            _Option(
                rounds,
                linear_share,
                logits,
                at,
                sign,
                area_under_roc(sign * logits[:, at], self._judged_labels, run.folds),
            )
            for at, sign in options
        ]
        return max(judged, key=lambda option: option.area.value)

    def _head_of(self, best: _Option) -> InstanceHead:
        """A low penalty ranks well but is too sure of itself, so logits are drawn toward the usual ones."""
        run, used, features = self._run, np.unique(best.columns), best.rounds[0].features
        labels, usual = self._labels[used], self._usual_logits[used]
        known, gaps = self._judged_labels.known[:, labels].ravel(), best.logits[:, used] - usual
        truth, x = (
            run.labels.targets[:, labels].ravel(),
            np.array([gaps.ravel(), np.ones(gaps.size)]),
        )
        slope, shift = non_negative_fit(
            LOG_LOSS, x, truth, known / known.sum(), 1e-6, np.tile(usual, len(gaps)), 1
        )[0]
        if slope > 1 or not run.folds.can_judge:  # scores that are too timid are left to the mix
            slope, shift = 1.0, 0.0
        slope = max(float(slope), _LEAST_SLOPE)
        return InstanceHead(
            self._scaler,
            features.kernel if features else None,
            np.empty(0),  # set by `train`
            best.columns,
            best.signs,
            run.counts.means * (best.signs == 0),
            slope,
            ((1 - slope) * self._usual_logits + shift)[best.columns],
        )

    @_one_blas_thread()
    def train(self) -> list[HeadFit]:
        head = self._with(self._mean_point)
        if self._run.leaves_bags_out:
            head = self._with(self._point_on_all_bags).on_the_scale_of(head, self._run.sample)
        return [HeadFit(head, self.held_out)] * len(self._run.grid)

    def _with(self, point_of: Callable[[_Round], np.ndarray]) -> InstanceHead:
        first, *second = (
            each.features.coefficients(point_of(each)) if each.features else point_of(each)
            for each in self._best.rounds
        )
        also_linear = second[0] if second else None
        return replace(
            self._head, coefficients=first, also_linear=also_linear, linear_share=self._best.linear_share
        )

    def _mean_point(self, fitted: _Round) -> np.ndarray:
        by_fit = fitted.search.point.reshape(-1, _FOLDS + 1, len(self._labels))
        return by_fit.mean(axis=1) if self._run.folds.can_judge else by_fit[:, -1]

    def _point_on_all_bags(self, fitted: _Round) -> np.ndarray:
        run = self._run
        counts, count = run.counts, len(self._labels)
        instances = max(counts.labelled_rows, counts.labelled_weight) * min(counts.bag_size, 2 * self._small)
        passes = int(np.clip(_LATER_INSTANCES // instances, _LATER_PASSES, _PASSES))
        start = fitted.search.columns(slice(-count, None))
        scans = np.hstack([fitted.scans[:, -(_FOLDS + 1) * count :], start.point[:-1]])
        data, features = run.labelled.map(self._scaler.block), fitted.features
        # A working set keeps small bags whole. If their instances are narrow too, the kernel is computed
        # again sooner than its many values are read from a cache.
        recomputed = features and counts.bag_size <= self._small and 4 * data.width <= features.kernel.width
        if not recomputed:
            data = data.through(features.blocks) if features else data
            data = data.map(partial(working_set, scans, self._small))
        with run.workers.phase("instances", "Fitting all instances"), data.cached() as cached:
            weight, kernel = counts.labelled_weight, features if recomputed else None
            return self._minimise(cached, fitted.penalty, start, passes, weight, kernel).point


def _bag_logits(point: np.ndarray, block: Block) -> Block:
    x = block.x.instances
    return block.with_x(soft_maximum(block.x, x @ point[:-1].astype(x.dtype))[0] + point[-1])


def _work_per_instance(run: Run) -> float:
    surveyed = run.data
    width = surveyed.instance_bytes / 8 + 20 if surveyed.form.sparse else _PROTOTYPES
    return (_FOLDS + 1) * len(run.counts.varying) * width


INSTANCES = ViewSpec(
    InstancesCandidate,
    cost=lambda run: _PASSES * run.counts.bag_size * _work_per_instance(run),
    suits=lambda run: _work_per_instance(run) <= _AUTO_WORK,
    params=("scaling",),
)
