"""The CF conventions, by which attributes say what stored numbers mean."""

from collections.abc import Mapping
from typing import Any

import numpy as np

_MARKS = ("_FillValue", "missing_value")
_PACKING = ("scale_factor", "add_offset", "_Unsigned")
_UNWRITTEN = 9.969209968386869e36  # NetCDF's fill, which survives a conversion
_SI = {
    name: factor
    for names, factor in {
        "day d": 86400.0,
        "hour hr h": 3600.0,
        "minute min": 60.0,
        "second sec s": 1.0,
        "millisecond ms": 1e-3,
        "microsecond us": 1e-6,
        "nanosecond ns": 1e-9,
        "kilometre kilometer km": 1e3,
        "centimetre centimeter cm": 1e-2,
        "millimetre millimeter mm": 1e-3,
    }.items()
    for word in names.split()
    for name in (word, f"{word}s")
}


def decoded(attributes: Mapping[str, Any], stored: Any) -> np.ndarray:
    """Unpack values as xarray does, and mask those that netCDF4 would mask too."""
    stored = np.asarray(stored)
    values = _unpacked(attributes, stored)
    is_missing = _is_invalid(attributes, stored)
    return np.where(is_missing, np.nan, values) if is_missing.any() else values


def positions(values: np.ndarray, attributes: Mapping[str, Any]) -> np.ndarray | None:
    """Coordinates in metres or seconds, if their units are known. Dates start in 1970.

    Labels, and coordinates with gaps, give None.
    """
    if values.dtype.kind in "mM":
        values = (values - np.zeros((), values.dtype)) / np.timedelta64(1, "s")
    if values.dtype.kind not in "iuf" or not np.isfinite(values).all():
        return None
    unit, _, epoch = text(attributes.get("units", "")).partition(" since ")
    factor = _SI.get(unit.strip().lower())
    values = values.astype(np.float64) * (factor or 1)
    if not (epoch and factor):
        return values
    return values + _seconds(epoch, text(attributes.get("calendar", "standard")))


def labels(values: Any) -> tuple[str, ...]:
    """Names as text. NetCDF-3 stores each as a row of characters."""
    return tuple("".join(map(text, np.ravel(row))).strip("\0 ") for row in values)


def text(attribute: Any) -> str:
    """HDF5 stores some strings as bytes."""
    is_bytes = isinstance(attribute, bytes)
    return attribute.decode(errors="replace") if is_bytes else str(attribute)


def _seconds(epoch: str, calendar: str) -> float:
    """The seconds from 1970 to an epoch, or 0 for one like "the start of the run"."""
    import cftime

    try:
        date = cftime.num2date(0, f"seconds since {epoch}", calendar)
    except (ValueError, TypeError):
        return 0.0
    return float(cftime.date2num(date, "seconds since 1970-01-01", calendar))


def _unpacked(attributes: Mapping[str, Any], stored: np.ndarray) -> np.ndarray:
    notes = {key: attributes[key] for key in _PACKING if key in attributes}
    if "_Unsigned" in notes:
        notes["_Unsigned"] = text(notes["_Unsigned"])
    for key in attributes.keys() & _MARKS:
        if not np.isnan(marks := np.asarray(attributes[key], complex)).all():
            notes[key] = marks.real.astype(stored.dtype).squeeze()[()]
    if not notes:
        return stored
    import xarray

    axes = [f"axis_{i}" for i in range(stored.ndim)]
    packed = xarray.Dataset({"array": (axes, stored, notes)})
    return xarray.decode_cf(packed)["array"].to_numpy()


def _is_invalid(attributes: Mapping[str, Any], stored: np.ndarray) -> np.ndarray:
    is_invalid = np.zeros((), bool)
    if stored.dtype.kind == "f" and stored.dtype.itemsize > 2:
        is_invalid = stored == stored.dtype.type(_UNWRITTEN)
    if text(attributes.get("_Unsigned")) == "true" and stored.dtype.kind == "i":
        stored = stored.view(stored.dtype.str.replace("i", "u"))
    ends = attributes.get("valid_min"), attributes.get("valid_max")
    limits = attributes.get("valid_range", ends)
    for limit, is_beyond in zip(limits, (np.less, np.greater), strict=True):
        # Limits of another kind than the stored numbers are not meant for those.
        kinds = "iuf" if stored.dtype.kind == "f" else "iu"
        if np.asarray(limit).dtype.kind in kinds:
            own = np.asarray(limit).astype(stored.dtype)
            is_invalid = is_invalid | is_beyond(stored, own)
    return is_invalid
