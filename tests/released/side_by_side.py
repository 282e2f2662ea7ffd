"""Runs an earlier commit and this code side by side, and compares every byte of their batches.

    cd tests && python -m released.side_by_side [COMMIT]

Both load the native library that is built here, so any difference comes from the Python. The commit is release 0.2.0
by default. It exits with 1 if anything differs, apart from the corrections in `corrected.json`.
"""

import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import grainspeech as gs
from grainspeech.native.library import native

RELEASE = "13b8733"
TESTS = Path(__file__).parents[1]
# From a pinned program or a cell of the matrix to the keys of its batches that a correction has changed since its
# release.
CORRECTED = json.loads(Path(__file__).with_name("corrected.json").read_text())


def check_out(commit, folder):
    """False if this is no clone, or its history lacks the commit."""
    archive = subprocess.run(["git", "archive", commit, "grainspeech"], cwd=TESTS.parent, capture_output=True)
    if archive.returncode:
        return False
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(folder, filter="data")
    return True


class Run:
    """One suite of `digests.py`, on the copy of the package in `root`, in a process of its own."""

    def __init__(self, root, suite, corpora, scratch):
        self._root = root
        self._folder = Path(tempfile.mkdtemp(dir=scratch))
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join([str(root), str(TESTS)]),
            "GRAINSPEECH_NATIVE": native().library._name if native().library else "0",
            "XDG_CACHE_HOME": str(self._folder),
            "JAX_PLATFORMS": "cpu",
        }
        command = [sys.executable, "-m", "released.digests", suite, corpora, self._folder / "result.json"]
        self._process = subprocess.Popen(command, cwd=self._folder, env=environment)

    def digests(self):
        assert self._process.wait() == 0
        result = json.loads((self._folder / "result.json").read_text())
        assert Path(result["package"]).is_relative_to(self._root), "another copy of the package was imported"
        return result["digests"]


def differences(old, new):
    """From each case that differs to the keys that do."""
    assert old.keys() == new.keys()
    found = {}
    for case in old:
        keys = sorted(key for key in old[case] | new[case] if old[case].get(key) != new[case].get(key))
        if keys:
            found[case] = keys
    return found


def compare(earlier, suite, scratch):
    """How many cases a suite has, and those that differ. Both sides read the corpora that the earlier one wrote."""
    roots = [earlier, Path(gs.__file__).parents[1]]
    corpora = [Path(tempfile.mkdtemp(dir=scratch)) for _ in roots]
    if suite == "matrix":
        Run(earlier, "stored", corpora[0], scratch).digests()
        corpora[1] = corpora[0]
    runs = [Run(root, suite, folder, scratch) for root, folder in zip(roots, corpora, strict=True)]
    old, new = (run.digests() for run in runs)
    return len(old), differences(old, new)


def main(commit=RELEASE):
    # Conversion now completes each supervision's keys, so only later commits store the same bytes.
    suites = ["programs", "matrix"] if commit == RELEASE else ["programs", "matrix", "stored"]
    expected = CORRECTED if commit == RELEASE else {}
    unexpected = 0
    with tempfile.TemporaryDirectory() as scratch:
        earlier = Path(scratch, "earlier")
        if not check_out(commit, earlier):
            sys.exit(f"This clone does not have the commit {commit}.")
        for suite in suites:
            count, found = compare(earlier, suite, scratch)
            print(f"{suite}: {count - len(found):,} of {count:,} cases have the same bytes as {commit}")
            for case, keys in found.items():
                is_expected = keys == expected.get(case)
                unexpected += not is_expected
                print(f"  {'corrected' if is_expected else 'DIFFERS'}: {case}: {', '.join(keys)}")
    sys.exit(1 if unexpected else 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
