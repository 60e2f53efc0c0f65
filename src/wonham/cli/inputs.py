"""Load a command's model and data, and check that they belong together."""

from dataclasses import asdict

from wonham.cli.options import Reading
from wonham.data import Data
from wonham.emissions import Categorical
from wonham.errors import DataError
from wonham.io import read
from wonham.model import HMM, load
from wonham.names import listed


def model_and_data(model_file: str, data_file: str, reading: Reading) -> tuple[HMM, Data]:
    model = load(model_file)
    data = read(data_file, symbols=symbols_of(model), **asdict(reading))
    if len(data.levels) != (needed := model.emission.channels):
        several = " Name an id column with --by and a time column with --time." if reading.columns is None else ""
        raise DataError(
            f"The model observes {needed} column{'s' * (needed > 1)}, but {data.origin.file} gives "
            f"{len(data.levels)}: {listed(data.columns or ['its letters'])}. Choose with --column.{several}"
        )
    return model, data


def symbols_of(model: HMM) -> tuple[object, ...] | None:
    return model.emission.symbols if isinstance(model.emission, Categorical) else None
