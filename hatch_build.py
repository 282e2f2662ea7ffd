"""Compiles the native library into the wheel. Without a C compiler, the package is built without it.

To build for another architecture, set `CC` to a cross-compiler and `_PYTHON_HOST_PLATFORM` to, say, `linux-aarch64`.
The wheel's tag promises no version of glibc. `.ci/wheels` checks which it needs, and then gives it a manylinux tag.
"""

import os
import shlex
import subprocess
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

FOLDER = Path(__file__).with_name("grainspeech") / "native"
PLATFORM = sysconfig.get_platform().replace("-", "_").replace(".", "_")  # follows `_PYTHON_HOST_PLATFORM`
BUILDS: dict[str, list[str]] = {"libgrainspeech.so": []}
if PLATFORM.endswith("x86_64"):
    BUILDS["libgrainspeech_avx2.so"] = ["-mavx2", "-mfma", "-mbmi2"]


def compile_library(library: Path, flags: list[str]) -> None:
    """Compiles all the C files into `library`, with the compiler that `CC` names."""
    partial = library.with_suffix(f".{os.getpid()}.so")  # a running process may have the old one mapped
    common = ["-O3", "-shared", "-fPIC", "-fvisibility=hidden", "-fno-math-errno", "-Wno-psabi"]
    compiler = shlex.split(os.environ.get("CC", "cc"))
    subprocess.run([*compiler, *common, *flags, *sorted(FOLDER.glob("*.c")), "-lm", "-o", partial], check=True)
    partial.replace(library)


class NativeLibrary(BuildHookInterface):
    """Adds each build of the library that compiles to the wheel."""

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        for name, flags in BUILDS.items():
            try:
                compile_library(FOLDER / name, flags)
            except (OSError, subprocess.CalledProcessError) as error:
                self.app.display_warning(f"grainspeech will be slower, since {name} did not compile: {error}")
                return
            build_data.update(pure_python=False, tag=f"py3-none-{PLATFORM}")
            build_data["artifacts"].append(f"/grainspeech/native/{name}")
