"""Files that NumPy, safetensors and torch write are read, and they read what we write."""

import io
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import torch.utils.serialization.config

NUMPY_DTYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
SAFETENSORS_DTYPES = [
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "int8",
    "int16",
    "int32",
    "int64",
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "complex64",
    "float8_e4m3fn",
    "float8_e4m3fnuz",
    "float8_e5m2",
    "float8_e5m2fnuz",
    "float8_e8m0fnu",
    "float4_e2m1fn_x2",
]


def random_bits(code, shape):
    if code == "?":
        return np.random.default_rng(0).random(shape) < 0.5
    data = np.random.default_rng(0).bytes(int(np.prod(shape)) * np.dtype(code).itemsize)
    return np.frombuffer(data, code).reshape(shape)


def assert_same_bits(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("endian", "<>")
@pytest.mark.parametrize("code", NUMPY_DTYPES)
def test_npy_survives_bit_for_bit(hotops, identity, code, endian, order):
    array = random_bits(code, (2, 3, 4))
    stored = array.byteswap().view(array.dtype.newbyteorder()) if endian == ">" else array
    np.save("x.npy", np.asarray(stored, order=order))
    hotops.ok("run", identity, "x.npy", "-o", "y.npy")
    assert_same_bits(np.load("y.npy"), array)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (5,), (1,) * 20])
def test_npy_of_any_version_and_shape(hotops, identity, version, shape):
    array = random_bits("f4", shape)
    with open("x.npy", "wb") as file:
        np.lib.format.write_array(file, array, version)
    hotops.ok("run", identity, "x.npy", "-o", "y.npy")
    assert_same_bits(np.load("y.npy"), array)


def test_fortran_order_gives_a_contiguous_tensor(hotops, save_script):
    np.save("x.npy", np.asfortranarray([[1, 2, 3], [4, 5, 6]]))
    assert np.frombuffer(Path("x.npy").read_bytes()[-48:], "i8").tolist() == [1, 4, 2, 5, 3, 6]
    model = save_script("def forward(self, x):\n  return x, x.view(-1)")
    x, flat = hotops.result(model, "x.npy")
    assert (x.tolist(), flat.tolist()) == ([[1, 2, 3], [4, 5, 6]], [1, 2, 3, 4, 5, 6])


@pytest.mark.parametrize("shape", [(1200, 1001), (1_100_000, 2), (2, 1_100_000)])
def test_large_strided_data_is_read_and_written_in_pieces(hotops, save_script, device, shape):
    array = random_bits("i2", shape)
    np.savez_compressed("x.npz", x=np.asfortranarray(array))
    model = save_script("def forward(self, x):\n  return x.t()")
    hotops.ok("run", model, "x.npz", "-o", "y.npz", "--device", device)
    assert_same_bits(np.load("y.npz")["output"], array.T)


def test_big_endian_integers(hotops, identity):
    np.save("x.npy", np.array([1, 256], ">i4"))
    assert hotops.result(identity, "x.npy").tolist() == [1, 256]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("dtype", "scale"), [(np.longdouble, 0.5), (np.clongdouble, 1 - 2j)])
def test_long_doubles_are_rounded_to_double(hotops, identity, dtype, scale, order):
    array = np.arange(6).reshape(2, 3) * scale
    np.save("x.npy", array.astype(dtype, order=order))
    assert_same_bits(hotops.result(identity, "x.npy").numpy(), array)


def test_any_nonzero_byte_is_true(hotops, identity):
    np.save("x.npy", np.array([0, 1, 2, 255], "u1").view("?"))
    hotops.ok("run", identity, "x.npy", "-o", "y.npy")
    assert np.load("y.npy").view("u1").tolist() == [0, 1, 1, 1]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_survives_bit_for_bit(hotops, echo, save):
    arrays = {f"größe {code}/x": random_bits(code, (3, 5)) for code in NUMPY_DTYPES}
    save("x.npz", **arrays)
    hotops.ok("run", echo, "x.npz", "-o", "y.npz")
    assert zipfile.ZipFile("y.npz").testzip() is None
    result = np.load("y.npz")
    assert list(result) == [f"output.{name}" for name in arrays]
    for name, array in arrays.items():
        assert_same_bits(result[f"output.{name}"], array)


def test_npz_streamed_without_seeking(hotops, identity):
    class Pipe(io.BytesIO):
        def seek(self, *_):
            raise OSError

    with zipfile.ZipFile(pipe := Pipe(), "w") as archive, archive.open("x.npy", "w") as member:
        np.save(member, np.arange(3))
    Path("x.npz").write_bytes(pipe.getvalue())
    assert hotops.result(identity, "x.npz").tolist() == [0, 1, 2]


def test_npz_may_hold_other_files(hotops, identity):
    np.savez("x.npz", x=np.arange(3))
    with zipfile.ZipFile("x.npz", "a") as archive:
        archive.writestr("README.txt", "notes")
        archive.writestr("__MACOSX/._x.npy", "attributes")
    assert hotops.result(identity, "x.npz").tolist() == [0, 1, 2]


def test_npz_of_no_outputs(hotops, echo):
    hotops.ok("run", echo, "[]", "-o", "y.npz")
    assert list(np.load("y.npz")) == []
    assert hotops.result(echo, "value=y.npz") == {}


def test_torch_save_without_checksums(hotops, identity):
    with torch.utils.serialization.config.patch({"save.compute_crc32": False}):
        torch.save(BASE, "x.pt")
    assert {member.CRC for member in zipfile.ZipFile("x.pt").infolist()} == {0}
    assert torch.equal(hotops.result(identity, "x.pt"), BASE)


@pytest.mark.parametrize("lines", [64, 5000])
def test_safetensors_with_space_before_its_header(hotops, identity, lines):
    data = safetensors.torch.save({"x": BASE})
    length = int.from_bytes(data[:8], "little") + 2 * lines
    Path("x.safetensors").write_bytes(length.to_bytes(8, "little") + b"\n " * lines + data[8:])
    assert torch.equal(hotops.result(identity, "x.safetensors"), BASE)


def test_safetensors_survives_bit_for_bit(hotops, echo):
    bits = torch.from_numpy(random_bits("u1", (3, 8)).copy())
    tensors = {name: bits.clone().view(getattr(torch, name)) for name in SAFETENSORS_DTYPES}
    tensors |= {"bool": bits > 99, "0-d": torch.tensor(2.5), "empty": torch.ones(0, 3)}
    safetensors.torch.save_file(tensors, "x.safetensors", metadata={"format": "pt"})
    summary = hotops.json("run", echo, "x.safetensors", "-o", "y.safetensors")
    assert len(summary["outputs"]) == len(tensors)
    result = safetensors.torch.load_file("y.safetensors")
    for name, tensor in tensors.items():
        actual = result[f"output.{name}"]
        assert (actual.dtype, actual.shape) == (tensor.dtype, tensor.shape)
        assert torch.equal(actual.flatten().view(torch.uint8), tensor.flatten().view(torch.uint8))


BASE = torch.arange(12.0).reshape(3, 4)


@pytest.mark.parametrize(
    "value",
    [
        BASE,
        BASE.t()[1:, ::2],
        torch.nn.Parameter(BASE),
        torch.ones(0),
        (BASE, BASE[1], 3, 2.5, None, True),
        [BASE.bfloat16(), BASE > 3, BASE.cfloat(), BASE.to(torch.int8)],
        {"a": BASE},
        {"a": [BASE.long()], "b": {1: BASE.half(), 2: (BASE,)}},
    ],
)
def test_torch_save_survives(hotops, echo, value):
    torch.save(value, "x.pt")
    result = hotops.result(echo, "x.pt")
    assert type(result) is (torch.Tensor if torch.is_tensor(value) else type(value))
    torch.testing.assert_close(result, value, rtol=0, atol=0)


def test_a_view_is_written_without_the_rest_of_its_storage(hotops, save_script):
    model = save_script("def forward(self, x):\n  return x[0]")
    assert hotops.result(model, "ones:1000x2").untyped_storage().nbytes() == 8


@pytest.mark.parametrize(
    "save",
    [
        lambda path: np.save(path, BASE.numpy()),
        lambda path: np.savez(path, x=BASE.numpy()),
        lambda path: path.write(safetensors.torch.save({"x": BASE})),
        lambda path: torch.save(BASE, path),
    ],
)
def test_the_format_is_told_by_content(hotops, identity, save):
    with open("x.npy", "wb") as file:
        save(file)
    assert torch.equal(hotops.result(identity, "x.npy"), BASE)


@pytest.mark.parametrize(
    "name", ["a b.npy", "é:ü.npy", "x=1.npy", "a#b", "ones:2", "7", "[1]", "a:float16", "caf\udce9"]
)
def test_text_that_names_a_file_is_that_file(hotops, identity, name):
    np.savez("x.npz", k=BASE.numpy(), other=np.ones(1))
    os.rename("x.npz", name)
    assert hotops.result(identity, f"{name}#k").tolist() == BASE.tolist()
    assert hotops.result(identity, f"x={name}#k:int32").dtype == torch.int32
    with open(name, "wb") as file:
        np.save(file, BASE.numpy())
    for word in (name, f"x={name}"):
        assert torch.equal(hotops.result(identity, word), BASE)


def test_a_key_reads_only_that_entry(hotops, identity):
    np.savez("x.npz", names=np.array(["a"]), x=np.arange(2))
    assert hotops.result(identity, "x.npz#x").tolist() == [0, 1]
    assert "has no 'y'; its entries are names, x" in hotops.error("run", identity, "x.npz#y")
    torch.save((BASE, BASE + 1), "x.pt")
    assert torch.equal(hotops.result(identity, "x.pt#1"), BASE + 1)


def test_a_float_cast_leaves_a_files_indices_alone(hotops, echo):
    np.savez("x.npz", a=np.ones(2), ids=np.arange(2))
    result = hotops.result(echo, "x.npz:fp32")
    assert (result["a"].dtype, result["ids"].dtype) == (torch.float32, torch.int64)


@pytest.mark.parametrize(
    ("returned", "name", "message"),
    [
        ("x, x", "y.npy", ".npy cannot hold 2 outputs; use .npz or .safetensors or .pt"),
        ("x.to(torch.bfloat16)", "y.npy", "bfloat16[2]; use .safetensors or .pt"),
        ("x, 'text'", "y.safetensors", "output.1, which is the string 'text'; use .pt"),
        ("x.to(torch.uint16)", "y.pt", "uint16[2]; use .npy or .npz or .safetensors"),
        ("{'a.b': {'c': x}, 'a': {'b.c': x}}", "y.npz", "two outputs named output.a.b.c; use .pt"),
        ("{'a/../../b': x}", "y.npz", "not safe as a name in a zip archive; use .safetensors"),
        ("x", "y.txt", "must end in .npy, .npz, .safetensors or .pt"),
        ("x", "nowhere/y.npy", "cannot write: No such file"),
        ("x", "model.pt", "is the model"),
    ],
)
def test_what_does_not_fit_is_refused(hotops, save_script, returned, name, message):
    model = save_script(f"def forward(self, x):\n  return {returned}")
    assert message in hotops.error("run", model, "ones:2", "-o", name)
    assert os.listdir() == ["model.pt"]


def test_numbers_are_written_as_0_d_tensors(hotops, save_script):
    model = save_script("def forward(self):\n  return 3, 0.1, True")
    hotops.ok("run", model, "-o", "y.npz")
    assert [array.item() for array in np.load("y.npz").values()] == [3, 0.1, True]
