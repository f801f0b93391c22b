"""What libtorch cannot unpickle comes with a line of Python that converts it."""

import argparse
import collections
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

X = torch.arange(4.0)
STATE = collections.OrderedDict(x=X)


@pytest.fixture
def converted(hotops, echo, monkeypatch):
    """Saves a value, follows the advice, and returns that and the name of the file that it made."""

    def convert(value, **options):
        torch.save(value, "it's.pt", **options)
        outcome = hotops("run", echo, "it's.pt")
        if outcome.status == 0:
            pytest.skip("this libtorch reads the file as it is")
        code, path = shlex.split(outcome.err.split("convert the file with: python -c ")[1])
        assert not set(code) & set("$`!\\")  # A shell would act on these.
        monkeypatch.setattr(sys, "argv", ["-c", path])
        exec(code, {})
        (plain,) = Path().glob("plain.*")
        return outcome.err, plain

    return convert


@pytest.mark.parametrize(
    ("extra", "plain", "is_safe"),
    [
        (2**31, torch.tensor(2**31), True),
        ({2**40: -(2**70)}, {str(2**40): str(-(2**70))}, True),
        (torch.Size([2, 3]), (2, 3), True),
        (torch.float16, "torch.float16", True),
        ([{"model": STATE}], [{"model": {"x": X}}], True),
        ((STATE, X.to_sparse()), ({"x": X}, X), True),
        (np.float32(2), torch.tensor(2.0), False),
        (argparse.Namespace(a=1), "Namespace(a=1)", False),
    ],
)
def test_a_python_object_is_made_plain(hotops, echo, converted, extra, plain, is_safe):
    advice, file = converted({"x": X, "extra": extra})
    assert ("weights_only=False" not in advice) == is_safe
    assert repr(hotops.result(echo, file)) == repr({"x": X, "extra": plain})


@pytest.mark.parametrize(
    ("value", "options", "reason"),
    [
        (STATE, {}, "OrderedDict"),
        (X, {"pickle_protocol": 4}, "protocol"),
        (X, {"_use_new_zipfile_serialization": False}, "before PyTorch 1.6"),
        (X.to(torch.uint16), {}, "uint16"),
        ({"a": [X.to(torch.uint16)], "step": 3}, {}, "uint16"),
    ],
)
def test_the_advice_names_the_obstacle(hotops, identity, converted, value, options, reason):
    advice, file = converted(value, **options)
    assert reason in advice
    assert torch.equal(hotops.result(identity, f"{file}:float32"), X)
