import sys

import pytest
import torch
from hypothesis import HealthCheck, settings
from scenarios import tiny

from cflenv import kernels
from cflenv.experiments import cli
from cflenv.experiments.benchmarking import plots, report
from cflenv.simulation import calibration

# The tensors here are small, so more threads only contend.
torch.set_num_threads(1)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=30,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "kernel(*names): both_forms skips these if they cannot run")
    config.addinivalue_line("markers", "processes: starts and kills many processes; run with -m")


@pytest.fixture(autouse=True, scope="session")
def quick_calibration(tmp_path_factory):
    """Few and short attacks, whose laws stay out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CFLENV_DATA", str(tmp_path_factory.mktemp("cache")))
        patch.setattr(calibration, "ROUNDS", (0, 1))
        patch.setattr(calibration, "ITERATIONS", 2)
        yield


def pytest_runtest_setup(item):
    if item.get_closest_marker("processes") and not item.config.getoption("markexpr"):
        pytest.skip("takes minutes; run with -m processes")


# Outside a class this scope is one test's, and Hypothesis accepts it.
@pytest.fixture(scope="class", params=["kernels", "torch"])
def both_forms(request):
    """Runs a test with the kernels, and again with the torch forms."""
    if request.param == "torch":
        with kernels.disabled():
            yield
        return
    for name in getattr(request.node.get_closest_marker("kernel"), "args", ["combine"]):
        if not kernels.KERNELS[name].enabled:
            pytest.skip(f"the kernel {name} is turned off, or needs another CPU")
    yield


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working folder, but for ``tiny.toml``."""
    monkeypatch.chdir(tmp_path)
    tiny().save("tiny.toml")
    return tmp_path


@pytest.fixture
def no_report(monkeypatch):
    """The report and the figures take longer to draw than a tiny benchmark to run."""
    monkeypatch.setattr(report, "html_report", lambda results, about: "")
    monkeypatch.setattr(plots, "save_figures", lambda results, folder, curves: None)


@pytest.fixture
def command(here, monkeypatch, capsys):
    def run(line):
        monkeypatch.setattr(sys, "argv", ["cflenv", *line.split()])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, *capsys.readouterr()

    return run
