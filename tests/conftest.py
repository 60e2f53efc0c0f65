import os
from pathlib import Path

import pytest
from engine_routes import routes  # noqa: F401  (a fixture)
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared():
    """Published data sets, whose licences keep them outside the project."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("WONHAM_NEEDS_SHARED") else pytest.skip)("the data sets in ../shared are absent")
    return folder
