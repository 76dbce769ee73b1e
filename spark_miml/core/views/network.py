"""A small network that pools a bag's instances by attention (after Ilse, Tomczak and Welling 2018).

    hidden = max(x · encoder + encoder_bias, 0)                   for each instance x
    shares = softmax of hidden · attention, over the bag          a column for each attention head
    pooled = Σ over the bag of share · hidden                     each head pools its own slice of the units
    logits = pooled · decoder + decoder_bias

The labels are scored after pooling, so that their number does not multiply the work for an instance.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from spark_miml.core.data.bags import Bags, offsets_of
from spark_miml.core.numerics.adam import Adam
from spark_miml.core.state import saved

HEADS = 16
_DROPOUT = 0.4  # of the pooled units
_KEPT_INSTANCES = 0.5  # the share of each bag that a step sees, which halves the work and curbs overfitting
_PEAK_RATE, _WARM_UP = 2e-3, 0.1  # the rate rises over this share of the steps, and then falls to 0
_DECAY = 0.01
_ENCODED_AT_ONCE = 1024  # instances
_LOWEST_EXPONENT = -30  # below it, products fall among float32's subnormal numbers, which are very slow


@saved("network")
@dataclass(frozen=True)
class Network:
    encoder: np.ndarray  # features × units
    encoder_bias: np.ndarray
    attention: np.ndarray  # units × heads
    decoder: np.ndarray  # units × labels
    decoder_bias: np.ndarray

    @staticmethod
    def start(width: int, units: int, log_odds: np.ndarray, random: np.random.Generator) -> Network:
        """For features of variance 1. It attends to all instances alike, and predicts `log_odds`."""
        values = (
            random.normal(0, width**-0.5, (width, units)),
            np.zeros(units),
            np.zeros((units, HEADS)),
            np.zeros((units, len(log_odds))),
            log_odds,
        )
        return Network(*(value.astype(np.float32) for value in values))

    @staticmethod
    def mean(networks: Sequence[Network]) -> Network:
        """Weight by weight, which makes sense for copies of one network that have drifted a little."""
        by_field = zip(*(vars(network).values() for network in networks), strict=True)
        return Network(*(np.mean(values, axis=0) for values in by_field))

    def for_unscaled(self, centre: np.ndarray, factor: float) -> Network:
        """The network that makes of x what this one makes of (x - centre) · factor."""
        encoder = self.encoder.astype(np.float64) * factor
        return replace(self, encoder=encoder, encoder_bias=self.encoder_bias - centre @ encoder)

    def _encode(self, bags: Bags) -> tuple[np.ndarray, _Pooling]:
        hidden = bags.instances @ self.encoder
        hidden += self.encoder_bias
        return np.maximum(hidden, 0, out=hidden), _Pooling(Bags(hidden, bags.offsets))

    def logits(self, bags: Bags) -> np.ndarray:
        """Bags × labels. A few instances are encoded at a time, so a large bag is pooled part by part."""
        count = bags.offsets[-1]
        stops = np.append(np.arange(0, count, _ENCODED_AT_ONCE), count)
        cuts, pooled, logits = np.union1d(bags.offsets, stops), [], []
        for start, stop in pairwise(stops):
            offsets = cuts[(start <= cuts) & (cuts <= stop)] - start
            hidden, pool = self._encode(Bags(bags.instances[start:stop], offsets))
            shares, log_totals = pool.softmax(hidden @ self.attention)
            pooled.append(pool(hidden, shares))
            logits.append(log_totals)
        parts = Bags(np.concatenate(pooled), np.searchsorted(cuts, bags.offsets))
        pool = _Pooling(parts)
        return self._decode(pool(parts.instances, pool.softmax(np.concatenate(logits))[0]))

    def _decode(self, pooled: np.ndarray) -> np.ndarray:
        return pooled @ self.decoder + self.decoder_bias

    def gradients(self, bags: Bags, positives: np.ndarray, known: np.ndarray, mask: Any) -> list[np.ndarray]:
        """Of the logistic loss, by field. Entries weigh as in a Sample, and `mask` multiplies `pooled`."""
        hidden, pool = self._encode(bags)
        shares = pool.softmax(hidden @ self.attention)[0]
        pooled = pool(hidden, shares) * mask
        by_logit = known / (1 + np.exp(-np.maximum(self._decode(pooled), _LOWEST_EXPONENT))) - positives

        by_hidden = _by_head((by_logit @ self.decoder.T * mask)[pool.owners])
        by_share = np.einsum("ihu,ihu->ih", by_hidden, _by_head(hidden))
        by_attention = shares * (by_share - pool.totals(shares * by_share))
        by_hidden *= shares[:, :, None]
        by_hidden = by_hidden.reshape(hidden.shape)
        by_hidden += by_attention @ self.attention.T
        by_hidden *= hidden > 0
        return [
            bags.instances.T @ by_hidden,
            by_hidden.sum(axis=0),
            hidden.T @ by_attention,
            pooled.T @ by_logit,
            by_logit.sum(axis=0),
        ]


def _by_head(units: np.ndarray) -> np.ndarray:
    return units.reshape(len(units), HEADS, -1)


def _times(units: np.ndarray, by_head: np.ndarray) -> np.ndarray:
    return (_by_head(units) * by_head[:, :, None]).reshape(units.shape)


class _Pooling:
    """Sums over each bag's instances, in the precision of the instances."""

    def __init__(self, bags: Bags) -> None:
        count = bags.offsets[-1]
        self.owners, self._starts = bags.owners, bags.offsets[:-1]
        self._adder = sparse.csr_array(
            (np.ones(count, bags.instances.dtype), np.arange(count), bags.offsets), (len(bags), count)
        )

    def totals(self, values: np.ndarray) -> np.ndarray:
        """For each instance, the sum over its bag."""
        return (self._adder @ values)[self.owners]

    def softmax(self, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each instance's share of its bag, and each bag's log-sum-exp."""
        top = np.maximum.reduceat(logits, self._starts)
        shares = np.exp(np.maximum(logits - top[self.owners], _LOWEST_EXPONENT))
        totals = self._adder @ shares
        return shares / totals[self.owners], top + np.log(totals)

    def __call__(self, hidden: np.ndarray, shares: np.ndarray) -> np.ndarray:
        return self._adder @ _times(hidden, shares)


class Trainer:
    """Improves `network` in place and in float32, by one gradient step for each batch of bags."""

    def __init__(self, network: Network, random: np.random.Generator) -> None:
        self.network, self._random = network, random
        self._adam = Adam(list(vars(network).values()), _DECAY)

    def step(self, bags: Bags, positives: np.ndarray, known: np.ndarray, progress: float) -> None:
        """`progress` is the share of all training that is done, from 0 to 1."""
        random, units = self._random, len(self.network.decoder)
        kept = random.random(bags.offsets[-1]) < _KEPT_INSTANCES
        kept[bags.offsets[:-1] + random.integers(bags.sizes)] = True  # so that no bag is empty
        part = Bags(bags.instances[kept], offsets_of(kept)[bags.offsets])
        mask = (random.random((len(bags), units), np.float32) > _DROPOUT) * np.float32(1 / (1 - _DROPOUT))
        rate = _PEAK_RATE * min(progress / _WARM_UP, (1 - progress) / (1 - _WARM_UP))
        self._adam.step(self.network.gradients(part, positives, known, mask), rate)
