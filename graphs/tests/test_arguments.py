"""Inputs reach the right parameters with the right types."""

import enum
import json
import math
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import safetensors.torch
import torch

SIGNATURE = 'forward(x: Tensor, y: Tensor, k: int=3, mode: str="sum") -> '


@pytest.fixture
def model(save_script):
    return save_script("""
        def forward(self, x, y, k: int = 3, mode: str = "sum"):
            return float(x.sum()), float(y.sum()), k, mode
    """)


@pytest.fixture
def typed(save_script):
    return lambda annotation: save_script(f"def forward(self, v: {annotation}):\n  return v")


@pytest.mark.parametrize(
    ("annotation", "word", "expected"),
    [
        ("int", "-7", -7),
        ("int", "1e3", 1000),
        ("float", "2", 2.0),
        ("float", "v=-Infinity", -math.inf),
        ("bool", "true", True),
        ("bool", "False", False),
        ("complex", "2", 2 + 0j),
        ("str", '"a=b \\u00e9"', "a=b é"),
        ("str", "randn:2", "randn:2"),
        ("Optional[int]", "null", None),
        ("Optional[Tensor]", "None", None),
        ("Device", "cpu", torch.device("cpu")),
        ("List[int]", "[1,2]", [1, 2]),
        ("List[int]", "[]", []),
        ("List[int]", "ones:2:int64", [1, 1]),
        ("List[List[float]]", "v=[[1], []]", [[1.0], []]),
        ("Tuple[int, str]", '[1, "NaN"]', (1, "NaN")),
        ("Dict[int, bool]", '{"2": true, "-1": false}', {2: True, -1: False}),
        ("Union[Tensor, float, int]", "2", 2),
        ("Union[Tensor, List[int]]", "[2]", [2]),
        ("Union[List[int], List[str]]", '["a"]', ["a"]),
    ],
)
def test_literals_take_the_parameters_type(hotops, typed, annotation, word, expected):
    assert repr(hotops.result(typed(annotation), word)) == repr(expected)


@pytest.mark.parametrize("literal", [2, 2.5, True, [], [[1, 2], [3, 4]], [1, 0.5], [True, False]])
def test_a_literal_tensor_is_what_torch_tensor_makes(hotops, identity, literal):
    torch.testing.assert_close(hotops.result(identity, json.dumps(literal)), torch.tensor(literal))


def test_generators_draw_what_torch_draws(hotops, typed, device):
    words = ["randn:2x3", "rand:4:float64", "randint:2x2:1000", "ones:2:bf16", "zeros:", "mask:500"]
    *result, mask = hotops.result(
        typed("List[Tensor]"), json.dumps(words), "--seed", 5, "--device", device
    )
    torch.manual_seed(5)
    with torch.device(device):
        expected = [
            torch.randn(2, 3),
            torch.rand(4, dtype=torch.double),
            torch.randint(1000, (2, 2)),
        ]
        expected += [torch.ones(2, dtype=torch.bfloat16), torch.zeros(())]
    torch.testing.assert_close(result, expected, rtol=0, atol=0, check_device=False)
    assert mask.dtype == torch.bool
    assert 200 < mask.sum() < 300


class Point(NamedTuple):
    x: torch.Tensor
    label: str


class Mode(enum.Enum):
    FAST = 1
    EXACT = 2


class Box:
    def __init__(self, size: int):
        self.size = size


class Custom(torch.nn.Module):
    def forward(self, point: Point, mode: Mode, box: Box):
        return point, mode, Box(box.size + 1)


def test_named_tuples_enums_and_classes(hotops):
    torch.jit.script(Custom()).save("model.pt")
    for words in [['{"label": "a", "x": 1}', "EXACT", '{"size": 4}'], ['[1, "a"]', "2", "[4]"]]:
        assert hotops.result("model.pt", *words) == ((torch.tensor(1), "a"), 2, {"size": 5})


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["1", "2"], (1, 2, 3, "sum")),
        (["1", "2", "4", "max"], (1, 2, 4, "max")),
        (["mode=max", "y=2", "x=1"], (1, 2, 3, "max")),
        (["x=1", "2"], (1, 2, 3, "sum")),
        (["named.npz"], (1, 2, 4, "sum")),
        (["1", "y.safetensors"], (1, 2, 3, "sum")),
        (["positional.npz", "k=5"], (1, 2, 5, "sum")),
        (["tuple.pt", "max"], (1, 2, 4, "max")),
        (["named.npz#y", "named.npz#x"], (2, 1, 3, "sum")),
    ],
)
def test_by_position_by_name_and_from_files(hotops, model, words, expected):
    np.savez("named.npz", k=4, y=[2], x=[1])
    np.savez("positional.npz", [1], [2])
    safetensors.torch.save_file({"y": torch.tensor(2)}, "y.safetensors")
    torch.save((torch.tensor(1), torch.tensor(2), 4), "tuple.pt")
    assert hotops.result(model, *words) == expected


A, B = torch.ones(1), torch.zeros(1)


@pytest.mark.parametrize(
    ("annotation", "argument"),
    [
        ("List[Tensor]", [A, B]),
        ("List[Tensor]", [A]),
        ("Optional[List[Tensor]]", [A, B]),
        ("List[List[int]]", [[1], [2]]),
        ("Tuple[Tensor, Tensor]", (A, B)),
        ("Tuple[Tensor]", (A,)),
    ],
)
@pytest.mark.parametrize("in_tuple", [False, True])
def test_a_saved_container_is_the_argument_or_holds_it(
    hotops, typed, annotation, argument, in_tuple
):
    torch.save((argument,) if in_tuple else argument, "x.pt")
    assert repr(hotops.result(typed(annotation), "x.pt")) == repr(argument)


@pytest.mark.parametrize("names", [["a", "b"], ["a"], ["v"]])
def test_a_file_of_named_tensors_fills_a_dictionary(hotops, typed, names):
    np.savez("x.npz", **dict.fromkeys(names, np.ones(1)))
    assert list(hotops.result(typed("Dict[str, Tensor]"), "x.npz")) == names


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["1"], "'y' is missing"),
        (["1", "2", "3", "a", "5"], "there is no parameter left for 5"),
        (["1", "2", "z=1"], "there is no parameter 'z'"),
        (["x=1", "x=2"], "'x' is given twice"),
        (["1", "2", "2.5"], "'k' must be int, not 2.5"),
        (["1", "2", "true"], "'k' must be int, not True"),
        (["1", "2", "ones:3"], "'k' must be int, not a tensor of float32[3]"),
        (["[[1], [2, 3]]", "2"], "'x.1' must be a list of 1 like the first, not a list of 2"),
        (["[[1, null]]", "2"], "'x.0.1' must be a number, not None"),
        (["--inputs", "extra.json"], "there is no parameter 'note'"),
        (["extra.npz"], "its entry 'labels' is not a parameter (FILE#KEY picks one tensor)"),
    ],
)
def test_a_wrong_argument_shows_the_signature(hotops, model, words, cause):
    np.savez("extra.npz", x=1, y=2, labels=3)
    Path("extra.json").write_text('{"x": 1, "y": 2, "note": ""}')
    message = hotops.error("run", model, *words)
    assert cause in message
    assert SIGNATURE in message


@pytest.mark.parametrize(
    ("word", "cause"),
    [
        ("absent.npy", "absent.npy: no such file"),
        ("x=data/absent.npy:float32", "data/absent.npy:float32: no such file"),
        ("identity.pt:float33", "'float33' is not a dtype"),
        ("identity.pt", "is a TorchScript model, not a .npy"),
        (".", "is a folder"),
        ("randn:8,4", "'8,4' is not a count"),
        ("randn:8x", "'' is not a count"),
        ("randn:8:float33", "'float33' is not a dtype"),
        ("randn:8:int32", "randn:8:int32: "),
        ("randint:8", "needs an upper bound"),
        ("ones:9999999999x9999999999", "is impossible"),
        ("[1,", "not valid JSON"),
    ],
)
def test_a_misspelled_input_is_named(hotops, identity, word, cause):
    assert cause in hotops.error("run", identity, word)


def test_json_nests_and_finds_files_beside_itself(hotops, typed):
    os.mkdir("data")
    np.save("data/a.npy", np.arange(2))
    Path("data/in.json").write_text('{"v": {"k": ["a.npy:float32", "ones:1", [NaN], null]}}')
    result = hotops.result(typed("Dict[str, List[Optional[Tensor]]]"), "--inputs", "data/in.json")
    expected = {"k": [torch.arange(2.0), torch.ones(1), torch.tensor([math.nan]), None]}
    torch.testing.assert_close(result, expected, equal_nan=True)


@pytest.mark.parametrize(
    ("encoding", "mark"),
    [("utf-8", ""), ("utf-8", "\ufeff"), ("utf-16-le", "\ufeff"), ("utf-16-be", "\ufeff")],
)
@pytest.mark.parametrize("arguments", [[1, 2, 3, "é😀\\"], {"mode": "é😀\\", "x": 1, "y": 2}])
def test_json_as_people_save_it(hotops, model, arguments, encoding, mark):
    text = json.dumps(arguments, indent="\t", ensure_ascii=False).replace("\n", "\r\n")
    Path("in.json").write_bytes((mark + text + "\r\n").encode(encoding))
    assert hotops.result(model, "--inputs", "in.json") == (1, 2, 3, "é😀\\")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"x": 1,\n "y": 2,}', "line 2"),
        (b'{"x": 1, "x": 2}', "the key 'x' appears twice"),
        (b"[1, 2]\n[3, 4]", "line 2"),
        (b"[1, 2]\0[3]", "zero byte"),
        ("[1, 2]".encode("utf-16-le"), "UTF-16 without a byte-order mark"),
        ("[1, 2]".encode("utf-16") + b"\0", "not valid UTF-16 at byte 14"),
        (b'["caf\xe9"]', "UTF-8"),
        (b"[9223372036854775808]", "does not fit"),
        (b"[" * 10**6, "nested more than 100 levels deep"),
        (b"3", "must hold a JSON array or object"),
    ],
    ids=range(10),
)
def test_bad_json_is_refused_with_its_place(hotops, model, content, cause):
    Path("in.json").write_bytes(content)
    message = hotops.error("run", model, "--inputs", "in.json")
    assert message.startswith("hotops: in.json: ")
    assert cause in message
