"""A bad file gets one line that names it."""

import io
import json
import os
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch


def saved(save, *arguments, **options):
    save(buffer := io.BytesIO(), *arguments, **options)
    return buffer.getvalue()


def npy(header, data=b""):
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header.encode() + data


def npy_of(shape):
    return npy(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}", bytes(8))


def tensors(header, data=bytes(8)):
    text = (header if isinstance(header, str) else json.dumps(header)).encode()
    return struct.pack("<Q", len(text)) + text + data


def entry(shape, begin, end, dtype="F32"):
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


def flipped(data, marker):
    at = data.index(marker)
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def with_stated_size(data, size):
    at = data.index(b"PK\1\2") + 24
    return data[:at] + struct.pack("<I", size) + data[at + 4 :]


def with_short_storage(data):
    source = zipfile.ZipFile(io.BytesIO(data))
    cut = {name: 4 if name.endswith("data/0") else None for name in source.namelist()}
    return zipped({name: source.read(name)[:length] for name, length in cut.items()})


def zipped(members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def torch_saved(value):
    return saved(lambda file: torch.save(value, file))


ARRAY = np.frombuffer(b"payload!" * 4, "f4")
INDEX = b'{"metadata": {"total_size": 8}, "weight_map": {"x": "1-of-2.safetensors"}}'
CYCLE = []
CYCLE.append(CYCLE)
GOOD = {
    "npy": saved(np.save, ARRAY),
    "npz": saved(np.savez, x=ARRAY),
    "deflated": saved(np.savez_compressed, x=ARRAY),
    "safetensors": safetensors.torch.save({"x": torch.tensor(ARRAY)}),
    "torch": torch_saved(torch.tensor(ARRAY)),
}
BAD = [
    (b"", "the file is empty"),
    (b"1,2,3\n", "unknown format"),
    (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    (saved(np.save, np.array(["abc"])), "'<U3', which no tensor has: strings"),
    (saved(np.save, np.array([None])), "'|O', which no tensor has: objects"),
    (saved(np.save, np.zeros(1, "M8[s]")), "datetimes"),
    (saved(np.save, np.zeros(1, "f4,i4")), "structured dtype"),
    (GOOD["npy"] * 2, "more than its header describes"),
    (npy_of((10**6, 10**6)), "needs 4000000000000 bytes, with 8 left"),
    (npy_of((2**62, 4)), "is impossible"),
    (npy_of((-1,)), "is impossible"),
    (npy_of((1,) * 65), "past the limit of 64"),
    (npy("{'descr': '<f4'}"), "the header's keys are descr"),
    (b"\x93NUMPY\2\0\xff\xff\xff\x7f", "the limit is 1048576"),
    (b"\x93NUMPY\4\0", "version 4"),
    (flipped(GOOD["npz"], b"payload"), "the checksum of 'x.npy' is wrong"),
    (with_stated_size(GOOD["npz"], 2**31), "claims more data than the file can hold"),
    (with_stated_size(GOOD["deflated"], 2**31), "claims more data than the file can hold"),
    (struct.pack("<Q", 2**40) + b"{}", "the header needs 1099511627776 bytes"),
    (tensors({"x": entry([10**12], 0, 4 * 10**12)}), "needs 4000000000000 bytes, with 8 left"),
    (tensors({"x": entry([3], 0, 8)}), "takes 12 bytes, but its data_offsets are [0, 8]"),
    (tensors({"x": entry([2], 0, 8), "y": entry([2], 0, 8)}), "overlap"),
    (tensors({"x": entry([1], 0, 4)}), "4 bytes more than its header describes"),
    (tensors({"x": entry([2.0], 0, 8)}), "shape is not a list of counts"),
    (tensors({"x": entry([2], 0, 8, "F6_E2M3")}), "the dtype 'F6_E2M3'"),
    (tensors('{"x": 1, "x": 2}'), "the key 'x' appears twice"),
    (tensors('{"x":' + "[" * 10**5), "nested more than 100 levels deep"),
    (tensors("{}".encode("utf-16-le").decode(), b""), "zero byte"),
    (INDEX, "is the index of a sharded checkpoint"),
    (zipped({"x.npy": GOOD["npy"]}, zipfile.ZIP_BZIP2), "only deflate is read"),
    (zipped({"x.npy": GOOD["npy"], "y.npy": b""}).replace(b"y.npy", b"x.npy"), "appears twice"),
    (with_stated_size(GOOD["deflated"], 1000), "more than its header describes"),
    (flipped(GOOD["torch"], b"payload"), "checksum"),
    (with_short_storage(GOOD["torch"]), "claims more data than the file holds"),
    (torch_saved(CYCLE), "nested more than 100 levels deep"),
]


@pytest.mark.parametrize(("content", "cause"), BAD, ids=[cause for _, cause in BAD])
def test_a_bad_tensor_file_is_refused_with_its_cause(hotops, identity, content, cause):
    Path("bad file").write_bytes(content)
    message = hotops.error("run", identity, "bad file")
    assert message.startswith("hotops: bad file: ")
    assert cause in message


@pytest.mark.parametrize("kind", GOOD)
def test_a_tensor_file_cut_anywhere_is_refused(hotops, identity, kind):
    content = GOOD[kind]
    for length in range(0, len(content), len(content) // 30):
        Path("cut").write_bytes(content[:length])
        assert hotops.error("run", identity, "cut").startswith("hotops: cut: ")


@pytest.mark.parametrize("command", ["run", "bench", "inspect"])
def test_a_bad_model_is_refused_with_its_cause(hotops, command):
    layer = torch.nn.Linear(8, 1)
    layer.weight.data = torch.tensor(ARRAY)[None]
    model = torch.jit.script(layer).save_to_buffer()
    os.mkdir("folder")
    assert "folder: is a folder" in hotops.error(command, "folder")
    assert "absent.pt: No such file" in hotops.error(command, "absent.pt")
    for content, cause in [
        (b"", "the file is empty"),
        (model[:-40], "truncated"),
        (flipped(model, b"payload"), "checksum"),
        (GOOD["npy"], "is a NumPy .npy file, not a TorchScript model"),
        (torch_saved(layer.state_dict()), "state_dict"),
        (INDEX, "is the index of a sharded checkpoint"),
        (b"<!DOCTYPE html>", "unknown format"),
    ]:
        Path("bad.pt").write_bytes(content)
        message = hotops.error(command, "bad.pt")
        assert message.startswith("hotops: bad.pt: ")
        assert cause in message


def test_a_sharded_index_is_no_list_of_arguments(hotops, identity):
    Path("index.json").write_bytes(INDEX)
    assert "sharded checkpoint" in hotops.error("run", identity, "--inputs", "index.json")


@pytest.mark.parametrize("command", ["run", "inspect"])
def test_a_cnn_saved_after_optimize_for_inference_is_named(hotops, command):
    model = torch.jit.script(torch.nn.Conv2d(3, 4, 3).eval())
    torch.jit.optimize_for_inference(model).save("model.pt")
    assert "saved after torch.jit.optimize_for_inference" in hotops.error(command, "model.pt")


def test_a_pipe_is_refused_rather_than_waited_for(hotops, identity):
    os.mkfifo("pipe.npy")
    assert "is a pipe" in hotops.error("run", identity, "pipe.npy")
    assert "not a regular file" in hotops.error("run", identity, "ones:1", "-o", "pipe.npy")


def test_names_from_a_file_stay_text(hotops, echo):
    name = '\x1b[2J\n"\u202e\x9bé'
    safetensors.torch.save_file({name: torch.ones(1)}, "x.safetensors")
    shown = 'output.\\x1b[2J\\x0a"\\xe2\\x80\\xae\\xc2\\x9bé: float32[1]'
    assert hotops.ok("run", echo, "x.safetensors").startswith(shown)
    assert hotops.json("run", echo, "x.safetensors")["outputs"][0]["name"] == f"output.{name}"
    assert "\x1b" not in hotops.error("run", echo, "x.safetensors#other")
