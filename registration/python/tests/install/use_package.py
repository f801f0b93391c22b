"""The main job, as a user of the installed Python package does it. Run it in an empty folder."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from torch.jit._script import script  # torch 2.16 has no public name for it.

import hotops

for path in (hotops.__file__, hotops.library_path):
    assert not Path(path).is_relative_to(Path(__file__).parents[2]), path
assert Path(hotops.cmake_prefix_path, "lib/cmake/hotops/hotopsConfig.cmake").is_file()

model = torch.nn.Sequential(torch.nn.Linear(8, 4), torch.nn.SiLU()).requires_grad_(False)
x = torch.randn(3, 8)
expected = model(x)
script(hotops.patch(model)).save("model.pt")
np.save("x.npy", x.numpy())
subprocess.run(["hotops", "run", "model.pt", "x.npy", "--device", "cpu", "-o", "y.npy"], check=True)
torch.testing.assert_close(torch.from_numpy(np.load("y.npy")), expected)

# The backend is found by its name alone.
find = (
    "import torch._dynamo as d; assert d.lookup_backend('hotops').__module__ == 'hotops._compile'"
)
subprocess.run([sys.executable, "-c", find], check=True)
print(f"hotops {hotops.__version__} works from {hotops.cmake_prefix_path}")
