"""`wonham backtest`, `time-to` and `alarm`, and the options of a forecast's risk. No NumPy is loaded until one runs."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import typer
lazy import numpy as np

import wonham as wh
from wonham import cli
from wonham.cli.options import DATA, DataFile, ModelFile, Reading, Writing, panel
from wonham.errors import DataError
lazy from wonham.data import make_frame

_risk = panel("Risk")
_STATE_HELP = "A state {}. Repeat for several."


def number_list(text: str, option: str) -> list[float]:
    try:
        return [float(item) for item in text.replace(",", " ").split()]
    except ValueError:
        raise typer.BadParameter(f"{text!r} is not a list such as 0.1,0.9.", param_hint=option) from None


@dataclass(frozen=True)
class Risk:
    """The options that say what to show of a forecast of numbers."""

    quantiles: Annotated[str, _risk(metavar="LIST", help="The quantiles to show; 0.05,0.5,0.95 by default.")] = (
        "0.05,0.5,0.95"
    )
    shortfall: Annotated[str, _risk(metavar="LIST", help="Show the mean below each of these quantiles.")] = ""
    std: Annotated[bool, _risk("--std", help="Show the standard deviation.")] = False
    cumulative: Annotated[bool, _risk("--cumulative", help="Forecast the running sum.")] = False
    weighted_sum: Annotated[
        str | None, _risk(metavar="LIST", help="Forecast a sum of the columns: 0.6,0.4 or stocks=0.6,bonds=0.4.")
    ] = None

    def summed(self, predictions: Any) -> Any:
        """Take the sums that the options ask for."""
        if self.weighted_sum is not None:
            names, _, weights = zip(*(item.rpartition("=") for item in self.weighted_sum.split(",")), strict=True)
            if len(numbers := number_list(",".join(weights), "--weighted-sum")) != len(names) or any(names) != all(
                names
            ):
                raise typer.BadParameter("Give weights, or NAME=WEIGHT for each.", param_hint="--weighted-sum")
            by_name = dict(zip(map(str.strip, names), numbers, strict=True))
            predictions = predictions.weighted_sum(by_name if any(names) else numbers)
        return predictions.cumulative() if self.cumulative else predictions

    def levels(self, model: Any) -> list[float]:
        levels = number_list(self.quantiles, "--quantiles")
        return [] if model.emission.describe().symbols else levels

    def frame(self, model: Any, predictions: Any) -> Any:
        shortfalls = number_list(self.shortfall, "--shortfall")
        return self.summed(predictions).to_frame(quantiles=self.levels(model), shortfalls=shortfalls, std=self.std)


def scenario_frame(model: Any, forecast: Any, count: int, seed: int | None) -> Any:
    """Make a row for each step of each scenario. Within a sequence, the scenarios follow each other."""
    draws, sequences = forecast.sample(count, seed=seed), len(forecast)
    steps = draws.shape[1] // sequences
    table = draws.reshape(count, sequences, steps, -1).swapaxes(0, 1).reshape(count * sequences * steps, -1)
    sequence, scenario, step = np.indices((sequences, count, steps)).reshape(3, -1)
    names = model._process.channel_names(forecast._past) if table.shape[1] > 1 else ["observation"]
    leading = {"sequence": sequence} if "sequence" in forecast.to_frame().columns[:1] else {}
    values = make_frame({str(name): column for name, column in zip(names, table.T, strict=True)})
    return cli.outputs.joined(leading | {"scenario": scenario + 1, "step": step + 1}, values)


BACKTEST_EXAMPLES = (
    "backtest examples/sensors.toml examples/sensors.csv --by sensor --quantiles 0.1 --shortfall 0.1",
    "backtest examples/sensors.toml examples/sensors.csv --by sensor --summary",
)


def backtest(
    model_file: ModelFile,
    data_file: DataFile,
    risk: Risk,
    reading: Reading,
    writing: Writing,
    summary: Annotated[
        bool, typer.Option("--summary", help="Give only the mean log score, and the share of rows below each quantile.")
    ] = False,
) -> None:
    """The forecast of each row from the rows before it, beside what happened."""
    output = cli.outputs.Output(writing, model_file, data_file)
    model, data = cli.inputs.model_and_data(model_file, data_file, reading)
    predictive = model.filter(data).predictive
    if not summary:
        return output.write(risk.frame(model, predictive))
    if risk.shortfall or risk.std:
        raise typer.BadParameter("It cannot be used with --shortfall or --std.", param_hint="--summary")
    predictive = risk.summed(predictive)
    columns = {"log_score": np.array([predictive.log_score])}
    for level in risk.levels(model):
        columns |= predictive._numeric_columns(f"coverage {level:g}", np.array([predictive.coverage(level)]))
    return output.write(make_frame(columns))


TIME_TO_EXAMPLES = (
    "time-to examples/weather.toml examples/weather.csv --state rainy --within 1,7",
    "time-to examples/sensors.toml examples/sensors.csv --by sensor --state busy --each-row",
)


def time_to(
    model_file: ModelFile,
    reading: Reading,
    writing: Writing,
    data_file: Annotated[str | None, DATA] = None,
    state: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help=_STATE_HELP.format("to wait for; by default, the end"))
    ] = None,
    quantiles: Annotated[str, typer.Option(metavar="LIST", help="The quantiles of the wait.")] = "0.05,0.5,0.95",
    within: Annotated[
        str, typer.Option(metavar="LIST", help="Show the probability of a wait no longer than these.")
    ] = "",
    each_row: Annotated[bool, typer.Option("--each-row", help="Give the wait as it looked at every row.")] = False,
) -> None:
    """The wait until some states or the end, from each sequence's last row, or from the start if there is no data."""
    output, model = cli.outputs.Output(writing, model_file, data_file), wh.load(model_file)
    asked = {"quantiles": number_list(quantiles, "--quantiles"), "within": number_list(within, "--within")}
    if data_file is None:
        if each_row:
            raise typer.BadParameter("It needs DATA.", param_hint="--each-row")
        return output.write(model.time_to(state).to_frame(**asked))  # type: ignore[arg-type]
    data = cli.inputs.data_for(model, data_file, reading if reading.ended else replace(reading, still_running=True))
    shown: Any = slice(None)
    if reading.ended and not each_row:  # a sequence that has ended has nothing left to wait for
        if data.ended is None or data.ended.all():
            raise DataError(
                "Every sequence has ended, so none has a wait. For the waits as they looked, use --each-row."
            )
        shown = np.flatnonzero(~data.ended)
    filtered = model.filter(data.replaced(ended=np.zeros(data.n_sequences, bool)))
    frame = filtered.time_to(state, each_row=each_row).to_frame(**asked)  # type: ignore[arg-type]
    return output.write(frame if each_row else cli.outputs.with_ids(frame, data)[shown])


ALARM_EXAMPLES = (
    "alarm examples/sensors.toml --state busy --run-length 500 -o alarm.toml",
    "alarm examples/sensors.toml --run-length 1000 -o alarm.toml",
)


def alarm(
    model_file: ModelFile,
    run_length: Annotated[float, typer.Option(metavar="N", help="The mean number of rows between false alarms.")],
    reading: Reading,
    normal_file: Annotated[
        str | None,
        typer.Argument(metavar="NORMAL", help="Data with no fault, to calibrate on; by default, a simulation."),
    ] = None,
    state: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help=_STATE_HELP.format("to watch for; by default, surprise"))
    ] = None,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="Of the simulations.")] = 0,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="FILE", help="Save the model with the alarm, for filter to apply."),
    ] = None,
) -> None:
    """Find the threshold of an alarm on some states, or on surprise."""
    if output is not None:
        cli.outputs.Target(output, None, {".toml": "model", ".json": "model"}, "model", model_file, normal_file)
    model = wh.load(model_file)
    normal = None if normal_file is None else cli.inputs.data_for(model, normal_file, reading)
    found = model.alarm(state, run_length=run_length, normal=normal, seed=seed)
    if output is not None:
        found.save(output)
    cli.outputs.Target(None, None, {}, "text").write(f"{found!r}\n")
