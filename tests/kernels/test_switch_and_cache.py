import os
import shutil
import subprocess
import sys

import numba
import pytest
import torch
from numba.core import caching
from scenarios import tiny

import cflenv
from cflenv import kernels
from cflenv.experiments.timing.kernels import _workloads
from cflenv.kernels import compiler


def enabled():
    return {name for name, kernel in kernels.KERNELS.items() if kernel.enabled}


def run(code, folder=None, **variables):
    command, environment = [sys.executable, "-B", "-c", code], os.environ | variables
    return subprocess.check_output(command, cwd=folder, env=environment, text=True).split()


@pytest.mark.parametrize("learner", ["bayes", "sgd"])
@pytest.mark.parametrize("rule", ["geometric_median", "tv_norm", "block_centerpoint"])
def test_no_kernel_runs_while_they_are_disabled(learner, rule, monkeypatch):
    for kernel in kernels.KERNELS.values():
        monkeypatch.setattr(kernel, "compiled", None)
    with kernels.disabled():
        env = cflenv.batched_env(tiny({"learner.kind": learner, "aggregation.kind": rule}))
        env.reset(0)
        assert env.step(torch.ones(1, 8, 6)).rewards.isfinite().all()


def test_switches_nest_and_are_put_back_after_an_error():
    before = enabled()
    with kernels.disabled("trim"):
        with pytest.raises(ZeroDivisionError), kernels.disabled():
            len(before) / len(enabled())
        assert enabled() == before - {"trim"}
    assert enabled() == before


def test_the_environment_turns_all_kernels_off():
    code = "from cflenv.kernels import KERNELS; print(any(k.enabled for k in KERNELS.values()))"
    assert run(code, CFLENV_KERNELS="0") == ["False"]


def test_every_kernel_is_timed():
    assert sorted(name for *_, names in _workloads() for name in names) == sorted(kernels.KERNELS)


def test_the_cache_lasts_until_a_constant_in_another_file_changes(tmp_path):
    shutil.copy(compiler.__file__, tmp_path)
    (tmp_path / "answer.py").write_text(
        "from compiler import compiled\nfrom constants import VALUE\n"
        "@compiled\ndef answer():\n    return VALUE\n"
    )
    code = "from answer import answer; print(answer(), len(answer.stats.cache_hits))"
    for value, num_hits in [("1", "0"), ("1", "1"), ("2", "0")]:
        (tmp_path / "constants.py").write_text(f"VALUE = {value}\n")
        assert run(code, tmp_path) == [value, num_hits]


def test_a_function_compiles_where_no_cache_is_writable(monkeypatch):
    def refuse(locator):
        raise PermissionError

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    locators = numba.config.CACHE_LOCATOR_CLASSES
    doubled = compiler.compiled(lambda x: 2 * x)
    assert (doubled(4), doubled.stats.cache_path) == (8, None)
    assert locators == numba.config.CACHE_LOCATOR_CLASSES
