"""The figure that every plot returns, and the style that it is built and drawn in."""

import io
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

from matplotlib import font_manager, style
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator, StrMethodFormatter
from PIL import Image

from wonham.common.documents import PathLike, write_atomically
from wonham.common.names import Names
from wonham.errors import ModelError
from wonham.show.labels import DISTINCT, colours, short

INK, MUTED, FAINT = "#222222", "#6b6b6b", "#d4d4d4"
WIDTH, FONT_SIZE = 9.0, 9  # inches, points

_UNDATED: dict[str, dict[str, Any]] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}
# For each script that Matplotlib's own font lacks, the first of these that is installed.
_FALLBACKS = (
    (
        *("Noto Sans CJK SC", "Noto Sans CJK JP", "Noto Sans SC", "Source Han Sans SC", "PingFang SC"),
        *("Hiragino Sans GB", "Microsoft YaHei", "SimHei", "WenQuanYi Zen Hei", "Droid Sans Fallback"),
    ),
    ("Noto Sans Devanagari", "Nirmala UI"),
    ("Noto Sans Thai", "Leelawadee UI", "Thonburi"),
    ("Arial Unicode MS",),
)
_STYLING, _IS_STYLED = threading.Lock(), ContextVar("is_styled", default=False)


@cache
def _style() -> dict[str, Any]:
    installed = set(font_manager.get_font_names())
    fonts = [next((name for name in names if name in installed), None) for names in _FALLBACKS]
    return {
        "font.family": ["DejaVu Sans", *filter(None, fonts)],
        "font.size": FONT_SIZE,
        "text.parse_math": False,
        "text.color": INK,
        "axes.edgecolor": MUTED,
        "axes.labelcolor": INK,
        "axes.linewidth": 0.6,
        "axes.spines.right": False,
        "axes.spines.top": False,
        "axes.titlelocation": "left",
        "axes.titlesize": FONT_SIZE,
        "axes.formatter.limits": (-5, 8),
        "axes.formatter.offset_threshold": 6,
        "figure.constrained_layout.w_pad": 0.07,
        "figure.constrained_layout.h_pad": 0.05,
        "figure.titlesize": FONT_SIZE + 2,
        "legend.frameon": False,
        "lines.linewidth": 1.2,
        "svg.hashsalt": "wonham",
        **{f"{axis}tick.{key}": value for axis in "xy" for key, value in (("color", MUTED), ("labelcolor", INK))},
    }


@contextmanager
def styled() -> Iterator[None]:
    """Apply our style, as a context or a decorator. Matplotlib's settings are global, so threads take turns."""
    if _IS_STYLED.get():
        yield
        return
    with _STYLING, style.context(["default", _style()]):
        token = _IS_STYLED.set(True)
        try:
            yield
        finally:
            _IS_STYLED.reset(token)


class Picture(Figure):
    """The Matplotlib figure that every `plot` returns.

    pyplot does not track it, so it needs no display and no closing. It shows itself in a notebook, and can be changed
    through its `axes` like any other figure.

    Examples
    --------
    >>> weather = wh.load("examples/weather.toml")
    >>> picture = weather.plot(["dirty", "dirty", "clean"])
    >>> label = picture.axes[0].set_ylabel("shoes")
    """

    def draw(self, renderer: RendererBase) -> None:
        """Draw the figure in the library's style. Matplotlib calls this."""
        with styled():  # ticks are made as late as this
            super().draw(renderer)

    def save(self, path: PathLike, format: str | None = None) -> None:
        """Write the picture to a file, whole or not at all. For other formats or options, use `savefig`.

        Parameters
        ----------
        path : str or path
            The file.
        format : {"png", "svg", "pdf"}, optional
            The format, if it is not the file's extension.

        Examples
        --------
        >>> weather = wh.load("examples/weather.toml")
        >>> weather.plot().save("weather.svg")
        """
        content = self.to_bytes(format or Path(path).suffix[1:])
        with write_atomically(path) as file:
            file.write(content)

    def to_bytes(self, format: str = "png", dpi: float = 150) -> bytes:
        """Return the contents of the picture's file.

        Parameters
        ----------
        format : {"png", "svg", "pdf"}, default "png"
            The file's format.
        dpi : float, default 150
            The resolution, in dots per inch.

        Returns
        -------
        bytes
            The file, which holds no date.

        Examples
        --------
        >>> weather = wh.load("examples/weather.toml")
        >>> weather.plot().to_bytes("pdf")[:4]
        b'%PDF'
        """
        if (kind := format.lower()) not in ("png", *_UNDATED):
            raise ModelError(f"A picture is saved as png, svg or pdf, not as {format!r:.60}. Use savefig for others.")
        with styled(), io.BytesIO() as file:
            if kind == "png":
                self._pixels(dpi).save(file, kind, dpi=(dpi, dpi), compress_level=3)
            else:
                self.savefig(file, format=kind, dpi=dpi, metadata=_UNDATED[kind])
            return file.getvalue()

    def _pixels(self, dpi: float) -> Image.Image:
        """Draw the figure once. `savefig` would draw it twice, and give even an opaque one a fourth channel."""
        canvas, usual = self.canvas, self.dpi
        try:
            self.dpi = dpi
            content, size = FigureCanvasAgg(self).print_to_buffer()  # type: ignore[no-untyped-call]
        finally:
            self.dpi = usual
            self.set_canvas(canvas)
        image = Image.frombuffer("RGBA", size, content)
        return image.convert("RGB") if to_rgba(self.get_facecolor())[3] == 1 else image

    def _repr_png_(self) -> bytes:
        return self.to_bytes(dpi=100)


def new_picture(height: float, title: str = "", *notes: str, width: float = WIDTH) -> Picture:
    """Make an empty picture. With a title it lays out its own axes, and the notes say what is left out."""
    picture = Picture((width, height), dpi=150, layout="constrained" if title else None)
    FigureCanvasAgg(picture)
    if title:
        said = "; ".join(filter(None, notes))
        heading = f"{title} ({said})" if said else title
        fitting = min(1, (width - 0.3) / text_width(heading, FONT_SIZE + 2))
        picture.suptitle(heading, x=0.008, ha="left", fontsize=(FONT_SIZE + 2) * fitting)
    return picture


def text_width(text: str, size: float = FONT_SIZE) -> float:
    """Measure text, in inches."""
    font = font_manager.FontProperties(size=size)
    widths = (text_to_path.get_text_width_height_descent(line, font, False)[0] for line in text.split("\n"))
    return max(widths) / 72 * 1.04  # hinting widens it a little


def whole_ticks(axis: Any) -> None:
    """Put an axis's ticks at whole numbers."""
    axis.set_major_locator(MaxNLocator(7, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))


def named_ticks(axes: Axes, places: Any, names: Sequence[Any], room: float) -> None:
    """Put names along the bottom. If they need over `room` inches each, they stand upright and the picture grows."""
    labels = [short(name, 16) for name in names]
    widest = max(map(text_width, labels), default=0)
    is_upright = widest >= room - 0.05
    axes.set_xticks(places, labels, rotation=90 * is_upright)
    if is_upright and isinstance(picture := axes.figure, Figure):
        picture.set_figheight(picture.get_figheight() + max(0, widest - 0.3))


def state_legend(picture: Picture, states: Names, others: Sequence[Any] = ()) -> None:
    """Put the states' colours, or a sample of them, beneath the axes, followed by other artists' labels."""
    count = len(states)
    shown = range(count) if count <= len(DISTINCT) else sorted({round(at * (count - 1) / 7) for at in range(8)})
    handles = [*(Patch(color=colour) for colour in colours(count, shown)), *others]
    labels = [*(short(states.names[state]) for state in shown), *(other.get_label() for other in others)]
    columns = max(1, int((picture.get_figwidth() - 0.2) / (max(map(text_width, labels)) + 0.55)))
    columns = -(-len(labels) // -(-len(labels) // columns))
    title = f"{len(shown)} of {count:,} states" if len(shown) < count else None
    # Older versions leave out a label that begins with an underscore, so the text goes in afterwards.
    legend = picture.legend(
        handles, [" "] * len(labels), loc="outside lower center", ncols=columns, title=title, handlelength=1.2
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)
    picture.set_figheight(picture.get_figheight() + 0.22 * (-(-len(labels) // columns) + bool(title)))
