"""Data as users hold it, as arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pm_conjugate.expr import Array


def as_numbers(key: str, data: Any) -> Array:
    """As float64 with NaN for what is missing, or as int64."""
    try:
        if isinstance(data, pd.Series | pd.DataFrame | pd.api.extensions.ExtensionArray):
            data = data.to_numpy(dtype=float, na_value=np.nan)
        elif isinstance(data, np.ma.MaskedArray):
            data = np.ma.filled(data.astype(float), np.nan)
        array = np.asarray(data)
        return array.astype(np.int64 if array.dtype.kind in "biu" else float, copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{key}: the data must be numbers ({error}).") from None


def in_order_of(key: str, data: Any, labels: Sequence[Any]) -> Any:
    """A frame's columns, or a Series' elements, in the order of the model's labels, if any."""
    data = data.to_pandas() if isinstance(data, xr.DataArray) and data.ndim < 3 else data
    given = data.index if isinstance(data, pd.Series) else getattr(data, "columns", None)
    if given is None or list(range(len(labels))) in (list(given), list(labels)):
        return data
    if len(given) != len(labels) or set(given) != set(labels):
        raise ValueError(
            f"{key}: expected the labels {list(labels)[:20]}, but found {list(given)[:20]}."
        )
    return data.loc[list(labels)] if isinstance(data, pd.Series) else data[list(labels)]
