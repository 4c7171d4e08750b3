from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from headway.core.scheduler import collect_garbage_seldom
from tests.cluster import Cluster
from tests.stand_ins.nvml import Nvml, build

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
collect_garbage_seldom()


@pytest.fixture
def cluster():
    cluster = Cluster()
    with closing(cluster.database):
        yield cluster


@pytest.fixture(scope="session")
def nvml_library(tmp_path_factory):
    return build(tmp_path_factory.mktemp("nvml"))


@pytest.fixture
def nvml(nvml_library, tmp_path):
    """Two GPUs, for the processes that are given its `env`."""
    return Nvml(nvml_library, tmp_path / "nvml")


@pytest.fixture
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("third-party data is not in ../shared/data")
    return folder
