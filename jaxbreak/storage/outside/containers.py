"""The arrays inside a file of any known format."""

import pickle
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from jaxbreak.core.errors import InputError, cause
from jaxbreak.storage.outside.readers import hdf5, matlab, netcdf, npy, pytorch, stores
from jaxbreak.storage.outside.readers.array import FileArray, Listing
from jaxbreak.storage.outside.readers.stores import is_zarr


def arrays_in(path: Path) -> Listing:
    """A file's numeric arrays, by name. A folder of `.npy` files counts as one file."""
    if not path.exists():
        raise InputError(f"there is no {path}")
    lister: Callable[[Path], Iterable[FileArray]]
    if is_zarr(path):
        lister = stores.arrays
    elif path.is_dir():
        lister = npy.npy_folder
    elif not (found := LISTERS.get(path.suffix.lower())):
        raise InputError(
            f"{path} is of no known kind; use a Zarr store or {', '.join(LISTERS)}"
        )
    else:
        lister = found
    with readable(path):
        return {one.name: one for one in lister(path) if one.dtype.kind in "biufc"}


def describe(listing: Listing, most: int = 12) -> str:
    shown = ", ".join(map(str, list(listing.values())[:most]))
    return (shown or "no arrays") + ", ..." * (len(listing) > most)


@contextmanager
def readable(path: Path) -> Iterator[None]:
    """Name the file in whatever a library raises for a damaged one."""
    faults = OSError, ValueError, KeyError, EOFError, RuntimeError
    try:
        yield
    except InputError:
        raise
    except (*faults, zipfile.BadZipFile, zlib.error, pickle.UnpicklingError) as error:
        raise InputError(f"cannot read {path} ({cause(error)})") from error


def _netcdf_or_hdf5(path: Path) -> Iterable[FileArray]:
    return netcdf.arrays(path) if netcdf.is_netcdf(path) else hdf5.arrays(path)


LISTERS: dict[str, Callable[[Path], Iterable[FileArray]]] = {
    ".npy": npy.npy,
    ".npz": npy.npz,
    **dict.fromkeys([".h5", ".hdf5", ".hdf", *netcdf.SUFFIXES], _netcdf_or_hdf5),
    ".mat": matlab.arrays,
    **dict.fromkeys([".pt", ".pth"], pytorch.arrays),
}
