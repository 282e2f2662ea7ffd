"""The other tests of this folder, on the portable C and on the AVX2 code, under the sanitizers."""

import os
import shutil
import subprocess
import sys

import pytest

import hatch_build
from grainspeech.native.library import native
from helpers import ROOT, is_slow, run_python

pytestmark = pytest.mark.skipif(sys.platform != "linux" or not shutil.which("gcc"), reason="preloads GCC's runtime")
CHECKS = ["-O1", "-g", "-Wall", "-Wextra", "-Werror", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


@pytest.mark.parametrize("build", ["portable", "avx2"])
@is_slow
def test_nothing_is_out_of_bounds_or_undefined(tmp_path, monkeypatch, build):
    if build == "avx2" and not native().library.has_avx2():
        pytest.skip("this machine has no AVX2")
    monkeypatch.setenv("CC", "gcc")
    flags = ["-DPORTABLE"] if build == "portable" else hatch_build.BUILDS["libgrainspeech_avx2.so"]
    hatch_build.compile_library(tmp_path / "checked.so", CHECKS + flags)
    names = (
        subprocess.check_output(["gcc", f"-print-file-name={name}.so"], text=True).strip()
        for name in ("libasan", "libstdc++")
    )
    settings = {"LD_PRELOAD": " ".join(names), "ASAN_OPTIONS": "detect_leaks=0:quarantine_size_mb=16"}
    files = [ROOT / "tests/native" / name for name in ("test_fastflac.py", "test_twins.py", "test_guards.py")]
    options = (
        "-q",
        "-s",
        "-p",
        "no:cacheprovider",
        "-k",
        "not release and not real_speech",
        f"--basetemp={tmp_path}/runs",
    )
    output = run_python(
        "-m",
        "pytest",
        *options,
        *files,
        env=os.environ | settings | {"GRAINSPEECH_NATIVE": str(tmp_path / "checked.so")},
    )
    assert " passed" in output and "skipped" not in output
