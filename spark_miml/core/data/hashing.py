"""64-bit keys of contents. Sampling and ties follow them, so a row's position never matters."""

from collections.abc import Iterable
from hashlib import blake2b
from typing import Any

import numpy as np
from scipy import sparse

from spark_miml.core.data.bags import Bags
from spark_miml.core.rules import label_text


def mix(values: np.ndarray) -> np.ndarray:
    """A bijection of uint64 that scatters its input and keeps 0 at 0 (SplitMix64's finaliser)."""
    x = values ^ (values >> np.uint64(30))
    x *= np.uint64(0xBF58476D1CE4E5B9)
    x ^= x >> np.uint64(27)
    x *= np.uint64(0x94D049BB133111EB)
    x ^= x >> np.uint64(31)
    return x


def _column_factors(columns: np.ndarray) -> np.ndarray:
    return mix(columns.astype(np.uint64) + np.uint64(1)) | np.uint64(1)


def _value_keys(values: np.ndarray) -> np.ndarray:
    return mix(np.add(values, 0.0, dtype=np.float64).view(np.uint64))  # adding 0 turns -0 into 0


def run_sums(values: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Wrapping sums of consecutive, possibly empty, runs of uint64."""
    totals = np.concatenate([np.zeros(1, np.uint64), np.cumsum(values, dtype=np.uint64)])
    return np.diff(totals[offsets])


def content_keys(x: Any) -> np.ndarray:
    """A key for each bag or matrix row; the same for dense and sparse, and for any order of instances."""
    if isinstance(x, Bags):
        return run_sums(content_keys(x.instances), x.offsets)
    if sparse.issparse(x):
        sums = run_sums(_value_keys(x.data) * _column_factors(x.indices), x.indptr)
    else:
        sums, factors = np.empty(len(x), np.uint64), _column_factors(np.arange(x.shape[1]))
        step = max(1, 2**15 // x.shape[1])  # mixing makes several passes: stay in cache
        for i in range(0, len(x), step):
            sums[i : i + step] = _value_keys(x[i : i + step]) @ factors
    return mix(sums + np.uint64(0x9E3779B97F4A7C15))


def order_keys(bags: Bags) -> np.ndarray:
    """A key for each bag that does depend on the order of its instances."""
    slots = np.arange(bags.offsets[-1]) - np.repeat(bags.offsets[:-1], bags.sizes)
    return run_sums(mix(content_keys(bags.instances) + slots.astype(np.uint64)), bags.offsets)


def subject_keys(subjects: Iterable[Any]) -> np.ndarray:
    """A key for each subject's name or number, the same for 7, 7.0 and "7"; 0 for None, NaN or no text."""
    names = (
        str(subject)
        if type(subject) in (str, int)
        else ""
        if subject is None or subject != subject
        else label_text(subject)
        for subject in subjects
    )
    digests = (blake2b(name.encode(), digest_size=8).digest() if name else bytes(8) for name in names)
    return np.frombuffer(b"".join(digests), "<u8").astype(np.uint64)


def priorities(keys: np.ndarray, seed: int) -> np.ndarray:
    """Each key's place in a seeded random order."""
    return mix(keys ^ mix(np.array([seed % 2**64], np.uint64) + np.uint64(1)))


def generator(seed: int, *stream: int) -> np.random.Generator:
    """A random generator for any whole-number seed, negative ones too."""
    return np.random.default_rng([seed % 2**64, *stream])
