"""The existing build, installed and moved. scripts/test-package covers pip, which builds anew."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import hotops

HERE = Path(__file__).parent
ROOT = HERE.parents[3]
BUILT_FOR = re.match(r"\d+\.\d+\.\d+", torch.__version__)[0]


def run(*command, status=0, cwd=None, **environment):
    """Returns what the command printed, on one line."""
    done = subprocess.run(
        command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == status, done.stdout + done.stderr
    return " ".join((done.stdout + done.stderr).split())


@pytest.fixture(scope="module")
def prefix(build_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", build_dir, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved here")


@pytest.fixture
def site(prefix, tmp_path):
    """What installing a wheel leaves in site-packages, with the command beside it in bin/."""
    site = shutil.copytree(prefix, tmp_path / "site/_hotops").parent
    for package in ("hotops", "_hotops"):
        shutil.copytree(ROOT / "registration/python" / package, site / package, dirs_exist_ok=True)
    declared = r'\[project.entry-points.(\w+)\]\n(\w+) = "(.*)"'
    group, name, target = re.search(declared, (ROOT / "pyproject.toml").read_text()).groups()
    (site / "hotops-0.dist-info").mkdir()
    (site / "hotops-0.dist-info/entry_points.txt").write_text(f"[{group}]\n{name} = {target}\n")
    (site / "bin").mkdir()
    (site / "bin/hotops").write_text(f"#!{sys.executable}\nimport _hotops\n_hotops.main()\n")
    (site / "bin/hotops").chmod(0o755)
    return site


def run_in(site, *command, status=0):
    path = f"{site / 'bin'}{os.pathsep}{os.environ['PATH']}"
    return run(*command, status=status, cwd=site.parent, PYTHONPATH=str(site), PATH=path)


def configure(folder, prefixes, status=0):
    return run(
        *("cmake", "-S", ROOT / "cpp_tests/consumer", "-B", folder),
        f"-DCMAKE_PREFIX_PATH={';'.join(map(str, prefixes))}",
        "-DCMAKE_EXE_LINKER_FLAGS=-Wl,--as-needed",
        status=status,
    )


def test_an_outside_project_needs_one_target_and_keeps_it_under_as_needed(prefix, tmp_path):
    configure(tmp_path, [prefix])
    run("cmake", "--build", tmp_path)
    assert run(tmp_path / "call_operators") == "12"
    assert run(tmp_path / "only_link_ops") == "kept"
    assert run(tmp_path / "only_link_graphs") == "kept"


def test_a_built_checkout_is_a_cmake_package_too(tmp_path):
    configure(tmp_path, [hotops.cmake_prefix_path])
    run("cmake", "--build", tmp_path)
    assert run(tmp_path / "call_operators") == "12"
    assert run(tmp_path / "only_link_graphs") == "kept"


def test_find_package_names_both_torch_versions_and_the_fix(prefix, tmp_path):
    config = tmp_path / "libtorch/share/cmake/Torch"
    config.mkdir(parents=True)
    (config / "TorchConfig.cmake").touch()
    (config / "TorchConfigVersion.cmake").write_text('set(PACKAGE_VERSION "9.1.0")\n')
    error = configure(tmp_path / "build", [prefix, tmp_path / "libtorch"], status=1)
    assert f"built for torch {BUILT_FOR}, but {tmp_path}/libtorch is torch 9.1.0" in error
    assert "cmake --fresh" in error


def test_the_installed_driver_and_library_need_no_python_and_no_build_folder(prefix, build_dir):
    assert "hotops::masked_cumsum" in run(prefix / "bin/hotops", "ops")
    for library in prefix.glob("lib/*.so"):
        needed = run("ldd", library)
        assert "libtorch_cpu.so" in needed
        assert not re.search(r"libpython|libtorch_python|libcuda\.so|not found", needed)
        assert f"{build_dir}/lib" not in needed


def test_the_package_and_its_command_do_the_main_job(site):
    assert f"works from {site}" in run_in(site, sys.executable, HERE / "use_package.py")


def test_the_package_and_its_command_name_both_torch_versions_and_the_fix(site):
    info = {"version": hotops.__version__, "torch": "2.3.1"}
    (site / "_hotops/share/hotops/build.json").write_text(json.dumps(info))
    for error in (
        run_in(site, sys.executable, "-c", "import hotops", status=1),
        run_in(site, site / "bin/hotops", "ops", status=2),
    ):
        assert f"built for torch 2.3.1, but this is torch {torch.__version__}" in error
        assert "pip install torch==2.3.1" in error


def test_a_library_that_cannot_load_fails_the_import_with_the_cause(site):
    (site / "_hotops/lib/libhotops.so").write_bytes(b"")
    error = run_in(site, sys.executable, "-c", "import hotops", status=1)
    assert re.search(r"ImportError: hotops cannot load .*file too short.*pip install", error)


def test_a_second_copy_of_the_library_is_harmless(site, build_dir):
    program = (
        "import sys, torch; torch.ops.load_library(sys.argv[1]); import hotops;"
        "print(hotops.cumsum(torch.ones(2), 0).tolist(), len(torch.ops.loaded_libraries))"
    )
    printed = run_in(site, sys.executable, "-c", program, build_dir / "lib/libhotops.so")
    assert printed == "[1.0, 2.0] 2"


def test_cmake_and_the_wheel_have_one_version():
    assert f'\nversion = "{hotops.__version__}"\n' in (ROOT / "pyproject.toml").read_text()
