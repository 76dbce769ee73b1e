"""Files as numpy arrays."""

import os
from typing import Any

from spark_miml.io.local_reader import LabelledBags, read_local


def read_bags(path: str | os.PathLike[str], **options: Any) -> LabelledBags:
    """Read bags without Spark, as `ids`, `bags`, `labels`, `label_names` and `feature_names`.

    Each bag is a numpy array, or a CSR array if it is sparse, with a row for each instance. `labels` has a
    row for each bag and a column for each of the sorted `label_names`: 1, 0, or NaN for unknown. It is None
    if the file has no labels.

    Parameters
    ----------
    path : a file, a folder or a pattern on this machine.
    **options : `format`, and the other options of `spark_miml.io.read_bags`.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("songs.csv").write_text("id,pitch,labels\\na,1.5,owl\\na,2.5,owl\\nb,0.5,frog\\n")
    >>> data = read_bags("songs.csv")
    >>> data.bags[0].tolist(), data.label_names, data.labels.tolist()
    ([[1.5], [2.5]], ['frog', 'owl'], [[0.0, 1.0], [1.0, 0.0]])
    """
    return read_local(path, **options)
