import pytest

from headway.core.policies import QUEUE_POLICIES, Policies
from headway.sim import results
from headway.sim.readers import read_trace
from headway.sim.replay import Replay
from headway.sim.workload import Settings, Workload


@pytest.fixture
def replay(tmp_path):
    def replay(*texts, policy="fair", **settings):
        for number, text in enumerate(texts):
            (tmp_path / str(number)).write_text(text)
        traces = [read_trace(str(tmp_path / str(number))) for number in range(len(texts))]
        workload = Workload(traces, Settings(**settings))
        programs = Replay(workload, Policies(QUEUE_POLICIES[policy]), check=True).run()
        return results.summarise(policy, workload, programs), {x.record.id: x for x in programs}

    return replay
