"""Front ends on many JAX devices and on one."""

import json
import os

from scripts.front_ends import FRONT_ENDS

from helpers import ROOT, is_slow, run_python

COLLECTIVES = ("all-gather", "all-reduce", "all-to-all", "collective-permute", "reduce-scatter")


@is_slow
def test_each_device_works_on_its_own_rows_alone():
    environment = os.environ | {"XLA_FLAGS": "--xla_force_host_platform_device_count=32"}
    programs = json.loads(run_python(ROOT / "tests/scripts/front_ends.py", 8, 32, env=environment))
    assert programs.pop("a sum over rows")["32"]["operations"].count("all-reduce")  # so this is how they are spelled
    assert programs.keys() == FRONT_ENDS.keys()
    for name, sizes in programs.items():
        assert not [one for size in sizes.values() for one in size["operations"] if one.startswith(COLLECTIVES)], name
        assert sizes["32"]["bytes"] <= sizes["8"]["bytes"] and sizes["32"]["error"] < 2e-3, name


@is_slow
def test_one_device_which_has_the_fft_gives_the_host_s_features():
    programs = json.loads(run_python(ROOT / "tests/scripts/front_ends.py", 1, env=os.environ | {"XLA_FLAGS": ""}))
    assert all(
        "fft" in programs[name]["1"]["operations"] and programs[name]["1"]["error"] < 2e-3 for name in FRONT_ENDS
    )
