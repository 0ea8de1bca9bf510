"""On the user's own tensors, where no rerun can help: narrow arithmetic passes, and garbage does not."""

from functools import cache

import numpy as np
import pytest
import torch

from sweep.judge.diff import Tolerance
from sweep.judge.own_tensors import expected_of
from sweep.judge.verdict import judge
from sweep.model.case import Case
from sweep.model.dtypes import DTYPES
from sweep.model.job import Computed, Job
from sweep.model.notes import in_words
from sweep.selftest.controls import CONTROLS

HALVES = ["float16", "bfloat16"]
DATA = {
    "after a relu": lambda x, w, gy: (np.maximum(x, 0), w, gy),
    "of one sign": lambda x, w, gy: (abs(x), abs(w), abs(gy)),
    "smooth": lambda x, w, gy: (x.cumsum(-1).cumsum(-2), w, gy.cumsum(-1)),
    "with planes of one value": lambda x, w, gy: (0 * x + x[..., :1, :1], w, 0 * gy + gy[..., :1, :1]),
    "of unlike channels": lambda x, w, gy: (x, w * 2.0 ** np.arange(-8, 8)[:, None, None, None], gy),
    "that cancels": lambda x, w, gy: (
        x + 3,
        w - w.mean((1, 2, 3), keepdims=True),
        gy - gy.mean((0, 2, 3), keepdims=True),
    ),
    "tiny": lambda x, w, gy: (x / 256, w / 256, gy / 2**14),
}


@cache
def layer(dtype, channels=256, data="after a relu", seed=0):
    keys = {"in_channels": channels, "out_channels": 16, "size": 10, "kernel": 3, "dtype": dtype}
    case = Case.of(op="conv2d", batch=2, bias=True, fill="data", **keys)
    rng = np.random.default_rng(seed)
    x, w, gy = (rng.normal(size=case.shapes[role]) for role in ("input", "weight", "grad_output"))
    x, w, gy = DATA[data](x, w / (3 * channels**0.5), gy)
    arrays = {"input": x, "weight": w, "bias": np.zeros(16), "grad_output": gy}
    return Job(case, {role: DTYPES[dtype].round(values) for role, values in arrays.items()})


def verdict_on(values, job, tensor="output"):
    rounded = DTYPES[job.case.dtype].round(np.float64(values))
    verdict = judge(Computed(rounded, job.case.dtype), expected_of(job, tensor), Tolerance())
    return verdict.status.value, in_words(verdict.notes)


def one_by_one(job, tensor):
    """The narrowest arithmetic there is: each product and each partial sum is rounded to the dtype."""
    x, w, gy = (
        torch.tensor(job.operands[role]).to(getattr(torch, job.case.dtype))
        for role in ("input", "weight", "grad_output")
    )
    windows = x.unfold(2, 3, 1).unfold(3, 3, 1)
    if tensor == "output":
        terms = (
            windows[:, None, c, ..., i, j] * w[:, c, i, j, None, None] for c, i, j in np.ndindex(w.shape[1:])
        )
    else:
        places = np.ndindex(len(gy), *gy.shape[2:])
        terms = (
            gy[n, :, i, j]
            if tensor == "grad_bias"
            else gy[n, :, i, j, None, None, None] * windows[n, :, i, j]
            for n, i, j in places
        )
    return sum(terms).double().numpy()


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize("tensor", ["output", "grad_weight", "grad_bias"])
def test_a_narrow_accumulator_passes(dtype, data, tensor):
    job = layer(dtype, 32, data)
    status, message = verdict_on(one_by_one(job, tensor), job, tensor)
    assert status in ("exact", "close", "imprecise"), message


@pytest.mark.parametrize("dtype", HALVES)
def test_it_passes_on_a_long_sum_too(dtype):
    assert verdict_on(one_by_one(layer(dtype), "output"), layer(dtype))[0] == "imprecise"


@pytest.mark.parametrize("name", ["winograd_4_float16", "winograd_2_bfloat16"])
@pytest.mark.parametrize("channels", [16, 256])
def test_a_stored_result_of_winograds_algorithm_passes(name, channels):
    job = layer(CONTROLS[name].dtype, channels)
    output = CONTROLS[name].forward(job.case, {role: torch.tensor(one) for role, one in job.operands.items()})
    status, message = verdict_on(output.numpy(), job)
    assert status == "imprecise", message


def with_part(values, part, change):
    values = values.copy()
    values[part] = change(values[part])
    return values


def noise(values):
    return np.random.default_rng(1).normal(size=values.shape) * values.std()


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        pytest.param(noise, "the tensor lost the leading digits", id="noise"),
        pytest.param(lambda y: y + noise(y) / 5, "the tensor lost the leading digits", id="some noise"),
        pytest.param(lambda y: np.roll(y, 1, -1), "the tensor lost the leading digits", id="shifted"),
        pytest.param(lambda y: 0.97 * y, "error", id="a gain"),
        pytest.param(lambda y: y + 0.03, "error", id="an offset"),
        pytest.param(
            lambda y: with_part(y, (1, 2, 3, 4), lambda one: one + 1), "narrow arithmetic", id="one element"
        ),
    ],
)
def test_garbage_is_wrong_however_long_the_sum(dtype, spoil, words):
    job = layer(dtype)
    status, message = verdict_on(spoil(expected_of(job, "output").values), job)
    assert (status, words in message) == ("wrong", True), message


def test_an_error_that_float16_cannot_give_is_wrong_though_it_is_small():
    job = layer("float16")
    values = expected_of(job, "output").values
    status, message = verdict_on(values + noise(values) / 20, job)
    assert (status, "where narrow arithmetic stays below" in message) == ("wrong", True), message


@pytest.mark.parametrize("data", ["of unlike channels", "tiny", "that cancels"])
def test_noise_in_the_smallest_channel_is_wrong(data):
    job = layer("float16", data=data)
    assert verdict_on(with_part(expected_of(job, "output").values, (1, 0), noise), job)[0] == "wrong"


def test_noise_is_wrong_in_float32_where_the_sum_is_long_enough_for_the_bound_to_allow_it():
    case = Case.of(op="conv1d", out_channels=8, size=2**20, kernel=1, bias=True, fill="data")
    rng = np.random.default_rng(0)
    job = Job(case, {role: rng.standard_normal(case.shapes[role], np.float32) for role in case.roles})
    values = expected_of(job, "grad_bias").values
    assert verdict_on(values + 400, job, "grad_bias")[0] == "wrong"
