import pytest

from headway.worker.devices import detect, monitor, watch


@pytest.fixture(autouse=True)
def _all_gpus_are_visible(monkeypatch):
    for vendor in ("CUDA", "HIP", "ROCR"):
        monkeypatch.delenv(f"{vendor}_VISIBLE_DEVICES", raising=False)


@pytest.fixture
def nvml(nvml, monkeypatch):
    """Monitors load the library. This process cannot, since it could never unload it."""
    for name, value in nvml.env.items():
        monkeypatch.setenv(name, value)
    for module in (detect, monitor, watch):
        monkeypatch.setattr(module, "has_library", lambda: True)
    return nvml
