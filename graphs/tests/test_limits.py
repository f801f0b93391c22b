"""Input that is small on disk and vast once unfolded is refused, naming the limit."""

import io
import json
import struct
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

NESTING = "nested more than 100 levels deep"
VALUES = "past the limit of 10000000 values"
EXPANSION = "expand past the limit of 4.0 GiB"


def save_pickle(instructions):
    """Python's own pickler cannot go this deep."""
    with zipfile.ZipFile("x.pt", "w") as archive:
        archive.writestr("x/data.pkl", b"\x80\x02" + instructions + b".")


def nested(wrap, levels):
    value = torch.ones(1)
    for _ in range(levels):
        value = wrap(value)
    return value


@pytest.mark.parametrize(
    "instructions",
    [
        b"N" + b"\x85" * 10**6,
        b"]" * 10**6 + b"a" * (10**6 - 1),
        b"}K\0" * 10**6 + b"N" + b"s" * 10**6,
    ],
    ids=["tuples", "lists", "dictionaries"],
)
def test_a_deep_pickle_is_refused(hotops, echo, instructions):
    save_pickle(instructions)
    assert NESTING in hotops.error("run", echo, "x.pt")


@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (lambda: nested(lambda t: [t], 101), NESTING),
        (lambda: nested(lambda t: [t, t], 40), VALUES),
        (lambda: nested(lambda t: {"a": t, "b": (t,)}, 40), VALUES),
        (lambda: [[0] * 10**4] * 10**4, VALUES),
        (lambda: ["x" * 10**6] * 10**4, VALUES),
        (lambda: [torch.ones(1)] * (10**7 + 1), VALUES),
        (lambda: torch.ones(1).expand(10**6, 10**6), EXPANSION),
        (lambda: torch.ones(10**5).unfold(0, 5 * 10**4, 1), EXPANSION),
        (lambda: [torch.ones(10**5)] * 10**5, EXPANSION),
    ],
)
def test_a_torch_save_file_past_a_limit_is_refused(hotops, echo, make, limit):
    torch.save(make(), "x.pt")
    assert limit in hotops.error("run", echo, "x.pt")


def test_ordinary_sharing_and_nesting_are_read(hotops, save_script, echo):
    torch.save(nested(lambda t: [t], 100), "x.pt")
    assert hotops.json("run", echo, "x.pt")["outputs"][0]["name"] == "output" + ".0" * 100
    torch.save(
        {"x": torch.ones(1).expand(9, 9), "vast": torch.ones(1).expand(10**6, 10**6)}, "x.pt"
    )
    assert torch.equal(hotops.result(echo, "x.pt#x"), torch.ones(9, 9))
    # Read once for each view, this storage would take 100 GB.
    torch.save(list(torch.ones(5000, 1000).unbind()), "x.pt")
    model = save_script("def forward(self, x: List[Tensor]):\n  return torch.stack(x).sum()")
    assert hotops.result(model, "x.pt") == 5e6


@pytest.mark.parametrize("item", [b"]", b"h\0"], ids=["new", "repeated"])
def test_a_pickle_of_too_many_empty_lists_is_refused(hotops, echo, item):
    save_pickle(b"](]q\0" + item * 10**7 + b"e")
    assert VALUES in hotops.error("run", echo, "x.pt")


def test_a_generator_is_not_run_for_a_list_that_is_too_long(hotops, save_script):
    model = save_script("def forward(self, x: Optional[List[int]]):\n  return x is None")
    assert VALUES in hotops.error("run", model, "zeros:1000000000000:int64")


def test_a_safetensors_shape_is_refused_at_its_65th_dimension(hotops, identity):
    header = b'{"x": {"shape": [' + b"1," * 65 + b"this is never parsed"
    Path("x.safetensors").write_bytes(struct.pack("<Q", len(header)) + header)
    assert "past the limit of 64" in hotops.error("run", identity, "x.safetensors")


@pytest.mark.parametrize(
    ("name", "start"), [("x.json", b"["), ("x.safetensors", struct.pack("<Q", 10**8 + 1) + b"{")]
)
def test_a_vast_text_is_refused_unread(hotops, identity, name, start):
    with open(name, "wb") as file:
        file.write(start)
        file.truncate(2 * 10**8)
    words = ["--inputs", name] if name.endswith(".json") else [name]
    assert "the limit is 100000000" in hotops.error("run", identity, *words)


def test_a_pickle_cannot_ask_for_a_vast_memo(hotops, echo):
    save_pickle(b"Nr\xff\xff\xff\xff")
    assert "libtorch cannot read" in hotops.error("run", echo, "x.pt")


@pytest.mark.parametrize("word", ["x.npy", "zeros:1000000000000x0", "zeros:10000x10000x0"])
def test_an_empty_tensor_cannot_become_a_vast_list(hotops, save_script, word):
    np.save("x.npy", np.empty((10**12, 0), "i1"))
    model = save_script("def forward(self, x: List[List[List[int]]]):\n  return len(x)")
    assert VALUES in hotops.error("run", model, word)


def save_headers():
    """Files that describe 10^8 bytes of data and hold none, so reading that would fail."""
    with open("x.npy", "wb") as file:
        header = {"descr": "|i1", "fortran_order": False, "shape": (10**8,)}
        np.lib.format.write_array_header_1_0(file, header)
    for name, member in ("named.npz", "rows.npy"), ("unnamed.npz", "arr_0.npy"):
        with zipfile.ZipFile(name, "w") as archive:
            archive.write("x.npy", member)
    Path("in.json").write_text('[1, "named.npz#rows"]')


@pytest.mark.parametrize(
    "words",
    [
        "1 x.npy",
        "x.npy:int64 x=1",
        "1 rows=named.npz#rows",
        "1 named.npz",
        "1 unnamed.npz",
        "--inputs in.json",
    ],
)
def test_a_tensor_for_a_list_is_refused_by_its_header(hotops, save_script, words):
    save_headers()
    model = save_script("def forward(self, x, rows: Optional[List[int]]):\n  return x")
    assert VALUES in hotops.error("run", model, *words.split())


def test_a_tensor_for_a_list_in_a_dictionary_is_refused_by_its_header(hotops, save_script):
    save_headers()
    model = save_script("def forward(self, x: Dict[str, List[int]]):\n  return len(x)")
    assert "'x.rows': as a list" in hotops.error("run", model, "named.npz")


@pytest.mark.parametrize("words", ["x.npy [1,2]", "x.npz [1,2]", "rows.pt x.npy"])
def test_a_large_tensor_beside_a_list_is_read(hotops, save_script, words):
    x = np.ones(10**7 + 1, "i1")
    np.save("x.npy", x)
    np.savez("x.npz", x)
    torch.save({"rows": [1, 2]}, "rows.pt")
    model = save_script("def forward(self, x, rows: List[int]):\n  return x.numel() + len(rows)")
    assert hotops.result(model, *words.split()) == x.size + 2


def test_a_long_key_is_not_repeated_for_each_element(hotops, save_script):
    Path("in.json").write_text(json.dumps([{"k" * 10**7: [0] * 10**5 + ["text"]}]))
    model = save_script("def forward(self, x: Dict[str, List[int]]):\n  return len(x)")
    assert len(hotops.error("run", model, "--inputs", "in.json")) < 500


def test_a_literal_has_the_dimensions_that_a_file_may(hotops, identity):
    assert "past the limit of 64" in hotops.error("run", identity, "[" * 65 + "1" + "]" * 65)


DEEP_SIGNATURE = "x, y: Tuple[int, Dict[str, List[Tensor]]], z: Any"


@pytest.mark.parametrize(
    ("start", "words", "name"),
    [
        ("[", [], "x"),
        ('{"z": [[1], "]"], "x": ', [], "x"),
        ('[1, [2, {"a": [], "b\\"": [3, ', [], 'y.1.b".1'),
        ('[[2, {"a": [', ["x=1"], "y.1.a.0"),
    ],
)
def test_json_is_refused_unparsed_at_a_65th_dimension(hotops, save_script, start, words, name):
    model = save_script(f"def forward(self, {DEEP_SIGNATURE}):\n  return x")
    Path("in.json").write_text(start + "[ " * 65 + "this is never parsed")
    error = hotops.error("run", model, "--inputs", "in.json", *words)
    assert f"'{name}': a shape of 65 dimensions is past the limit of 64" in error


def test_broken_json_before_a_deep_array_is_refused_for_what_it_is(hotops, identity):
    Path("in.json").write_text("[" + "," * 10**6 + "[" * 65)
    assert "column 2" in hotops.error("run", identity, "--inputs", "in.json")


def test_a_large_tensor_is_no_list_of_tensors(hotops, save_script):
    np.save("x.npy", np.ones(10**7 + 1, "i1"))
    model = save_script("def forward(self, x: List[Tensor]):\n  return len(x)")
    assert "must be List[Tensor]" in hotops.error("run", model, "x.npy")


def test_json_may_be_deeper_than_its_tensors(hotops, save_script):
    model = save_script(
        f"def forward(self, {DEEP_SIGNATURE}):\n  return [x.dim(), y[1]['a'][0].dim()]"
    )
    tensor, anything = ("[" * levels + "1" + "]" * levels for levels in (64, 90))
    x, y, z = f'"x": {tensor}', f'"y": [0, {{"a": [{tensor}]}}]', f'"z": {anything}'
    for text in f"{{{y}, {z}, {x}}}", f"{{{z}, {x}, {y}}}", f"[{tensor}, {y[5:]}, {anything}]":
        Path("in.json").write_text(text)
        assert hotops.result(model, "--inputs", "in.json") == [64, 64]


def test_a_vast_zip_directory_is_refused_unread(hotops, identity):
    np.savez(buffer := io.BytesIO(), x=np.ones(1))
    data, size = buffer.getvalue(), 2 * 10**8
    start = data.index(b"PK\1\2")
    with open("x.npz", "wb") as file:
        file.write(data[:-22])
        file.seek(start + size)
        file.write(b"PK\5\6" + struct.pack("<4H2IH", 0, 0, 1, 1, size, start, 0))
    assert "the limit is 100000000" in hotops.error("run", identity, "x.npz")


def test_the_program_refuses_within_a_memory_cap(hotops, program, echo):
    save_pickle(b"N" + b"\x85" * 10**6)
    capped = ["sh", "-c", 'ulimit -d 4000000; exec "$@"', "sh", program, "run", echo, "x.pt"]
    done = subprocess.run([*capped, "--device", "cpu"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (2, f"hotops: x.pt: {NESTING}\n")
