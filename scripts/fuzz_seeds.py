"""Writes one small valid input of each kind into a folder."""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
import safetensors.numpy

SCRIPT = """class Net(Module):
  __parameters__ = ["weight", ]
  table : __torch__.torch.classes.my.Table
  def forward(self: __torch__.Net,
    x: Tensor, s: str="a\\"b") -> Tensor:
    return ops.my.op(torch.relu(x))
"""
ERROR = '  File "a.py", line 1\n    f()\n    ~~~ <--- HERE\nRuntimeError: é\n'
LEAF: dict[str, object] = {"type": None, "context": None, "children_spec": []}
KEYED = {"type": "builtins.dict", "context": '["k"]', "children_spec": [LEAF]}
SPEC = json.dumps([1, {"type": "builtins.tuple", "context": "null", "children_spec": [KEYED]}])
JSON = '{"x": [1, -2.5e3, NaN, -Infinity, null, true], "y": {"é": "\\u00e9\\""}}'


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    array = np.arange(6).reshape(2, 3)
    for index, dtype in enumerate(["<f4", ">i2", "?", ">c8", "clongdouble"]):
        np.save(folder / f"{index}.npy", array.astype(dtype, order="F" if index % 2 else "C"))
    np.savez(folder / "stored.npz", a=array, b=np.ones(()))
    np.savez_compressed(folder / "deflated.npz", a=array)
    safetensors.numpy.save_file({"a": array, "b": array > 2}, folder / "two.safetensors")
    shared = [1, 2**40, 0.5, "text", None, {"key": (True,)}, complex(1, 2)]
    (folder / "pickle").write_bytes(pickle.dumps((shared, shared), protocol=2))
    (folder / "script").write_text(SCRIPT, "utf-8")
    (folder / "error").write_text(ERROR, "utf-8")
    (folder / "package").write_text(f'in_spec_ = R"({SPEC})"; out_spec_ = R"({SPEC})";', "utf-8")
    for encoding in ("utf-8-sig", "utf-16"):
        (folder / encoding).write_text(JSON, encoding)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
