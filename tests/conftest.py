from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from headway.core.scheduler import collect_garbage_seldom
from tests.cluster import Cluster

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


@pytest.fixture
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("third-party data is not in ../shared/data")
    return folder
