"""Compiles the native library into the wheel. Without a C compiler, the package is built without it."""

import os
import platform
import shlex
import subprocess
import sysconfig
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

FOLDER = Path(__file__).with_name("grainspeech") / "native"
BUILDS = {"libgrainspeech.so": []}
if platform.machine() in ("x86_64", "AMD64"):
    BUILDS["libgrainspeech_avx2.so"] = ["-mavx2", "-mfma", "-mbmi2"]


def compile_library(library, flags):
    partial = library.with_suffix(f".{os.getpid()}.so")  # a running process may have the old one mapped
    common = ["-O3", "-shared", "-fPIC", "-fvisibility=hidden", "-fno-math-errno", "-Wno-psabi"]
    compiler = shlex.split(os.environ.get("CC", "cc"))
    subprocess.run([*compiler, *common, *flags, *sorted(FOLDER.glob("*.c")), "-lm", "-o", partial], check=True)
    partial.replace(library)


class NativeLibrary(BuildHookInterface):
    def initialize(self, version, build_data):
        for name, flags in BUILDS.items():
            try:
                compile_library(FOLDER / name, flags)
            except (OSError, subprocess.CalledProcessError) as error:
                self.app.display_warning(f"grainspeech will be slower, since {name} did not compile: {error}")
                return
            tag = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data.update(pure_python=False, tag=f"py3-none-{tag}")
            build_data["artifacts"].append(f"/grainspeech/native/{name}")
