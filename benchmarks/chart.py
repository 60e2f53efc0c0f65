"""Draw docs/images/speed.png from the tables of the benchmarks page. Run it as `python -m benchmarks.chart`."""

import re
from statistics import geometric_mean

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from benchmarks.timing import PAGE

FASTER, SLOWER, INK = "#0072b2", "#d55e00", "#222222"
# Each task's section of the page, a text that its table's header or its rows hold, and its columns if not all.
TASKS: dict[str, tuple[str, str, list[int] | None]] = {
    "inference on random shapes": ("shapes", "", [5]),
    "an iteration of EM on random shapes": ("shapes", "", [6]),
    "log-likelihood": ("inference", "`log_likelihood`", None),
    "filter": ("inference", "`filter`", None),
    "smooth": ("inference", "`smooth`", None),
    "Viterbi": ("inference", "`viterbi`", None),
    "one sequence of 100 rows": ("special", "100 steps", None),
    "one update of a stream": ("special", "stream.update", None),
    "the lambda genome": ("special", "lambda", None),
    "left-to-right chains": ("special", "left to right", None),
    "a matrix for each row": ("chains", "a matrix for each row", None),
    "an iteration of EM": ("iteration", "", None),
    "an iteration of variational Bayes": ("variational", "", None),
    "a whole search, against one start": ("search", "one hmmlearn start", [4]),
    "a whole search, to the same answer": ("search", "one hmmlearn start", [8]),
    "a model for each of many series": ("many", "`fit_each`", None),
    "a classifier of sequences": ("many", "`HMMClassifier`", None),
    "GARCH": ("garch", "speed-up", None),
    "CTC": ("alignment", "`ctc_loss`", None),
    "switching regressions": ("regression", "", None),
    "continuous time": ("continuous", "msm", None),
    "gradients for PyTorch": ("gradient", " rows ", None),
    "the command on a CSV file": ("command", "", None),
    "pictures": ("pictures", "", None),
}
_SPEED_UP = re.compile(r"([\d,.]+)x\b")


def speed_ups(page: str, section: str, text: str, columns: list[int] | None) -> list[float]:
    """Read one task's figures, each of which says how many times faster wonham is."""
    body = page.partition(f"<!-- {section} -->")[2].partition(f"<!-- /{section} -->")[0]
    found: list[float] = []
    for table in re.findall(r"(?:^\|.*\n)+", body, re.MULTILINE):
        header, _, *rows = table.splitlines()
        for row in (row for row in rows if text in header or text in row):
            cells = [cell for at, cell in enumerate(row.strip("|").split("|")) if columns is None or at in columns]
            figures = [float(figure.replace(",", "")) for figure in _SPEED_UP.findall("|".join(cells))]
            # A row of gradients has a figure for each of two peers, and the faster peer counts.
            found += [min(figures)] if section == "gradient" else figures
    if not found:
        raise ValueError(f"The section {section!r} of {PAGE.name} has no figures for {text!r}.")
    return found


def draw() -> None:
    page = PAGE.read_text(encoding="utf-8")
    figure = Figure((9, 7), layout="constrained")
    axes = figure.subplots()
    for row, where in enumerate(TASKS.values()):
        figures = speed_ups(page, *where)
        mean = geometric_mean(figures)
        colours = [FASTER if value >= 1 else SLOWER for value in figures]
        axes.scatter(figures, [row] * len(figures), 28, colours, alpha=0.55, linewidths=0)
        axes.plot(mean, row, "|", color=INK, markersize=14, markeredgewidth=2)
        axes.text(1.01, row, f"{mean:.2g}x", va="center", transform=axes.get_yaxis_transform())
    axes.axvline(1, color=INK, linewidth=0.8)
    axes.set(xscale="log", ylim=(len(TASKS) - 0.5, -0.5), xlabel="times faster than the peer (below 1x, slower)")
    axes.set_yticks(range(len(TASKS)), TASKS)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}x"))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.grid(color="#e8e8e8")
    axes.set_axisbelow(True)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    axes.set_title("Speed-up over the fastest peer: a dot for each case, and a bar at the geometric mean", size=10)
    figure.savefig(PAGE.parent / "images" / "speed.png", dpi=110)


if __name__ == "__main__":
    draw()
