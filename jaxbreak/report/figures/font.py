"""Matplotlib's own font, cut down to the characters that figures usually hold.

For every PDF, Matplotlib reads all 6,000 glyphs of DejaVu Sans to embed a few dozen,
which takes longer than drawing. Any other character still comes from the whole font.
"""

import io
import string
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib
from fontTools import subset
from matplotlib import font_manager

from jaxbreak.storage.files import writing

_WHOLE = "DejaVu Sans"
_USUAL = string.printable + "×−∞…µ≈≤⁻⁰¹²³⁴⁵⁶⁷⁸⁹"


@contextmanager
def abridged() -> Iterator[None]:
    """Draw and save figures with it, within this block."""
    fonts = font_manager.fontManager.ttflist
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        with writing(path := Path(folder, "font.ttf")):
            path.write_bytes(_usual_glyphs())
        # Matplotlib remembers where it found a name, so each file needs a new one.
        entry = font_manager.FontEntry(str(path), name=path.parent.name)
        fonts.append(entry)
        try:
            with matplotlib.rc_context({"font.family": [entry.name, _WHOLE]}):
                yield
        finally:
            fonts.remove(entry)


@cache
def _usual_glyphs() -> bytes:
    options = subset.Options(notdef_outline=True)
    options.drop_tables += ["FFTM", "MATH"]
    whole = Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
    subsetter, file = subset.Subsetter(options), io.BytesIO()
    subsetter.populate(text=_USUAL)
    with subset.load_font(whole, options) as font:
        subsetter.subset(font)
        font.save(file)
    return file.getvalue()
