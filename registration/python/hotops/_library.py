"""Importing this loads libhotops.so, or says why it cannot be loaded."""

import torch

from _hotops import PREFIX, REBUILD, build_info, check_torch

__version__: str = build_info()["version"]

library_path: str = str(PREFIX / "lib/libhotops.so")
"""For `torch.ops.load_library`, or `dlopen` in a C++ program."""

cmake_prefix_path: str = str(PREFIX)
"""For `CMAKE_PREFIX_PATH`, so that `find_package(hotops)` finds this installation."""

check_torch(torch.__version__)
try:
    torch.ops.load_library(library_path)
except OSError as error:
    raise ImportError(
        f"hotops cannot load {library_path} into torch {torch.__version__}: "
        f"{error.__cause__ or error}. Build hotops again from its source with `{REBUILD}`."
    ) from error
