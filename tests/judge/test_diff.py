import numpy as np
import pytest
import torch

from sweep.judge.diff import Diff, Tolerance, compare, digest
from sweep.model.dtypes import DTYPES, FLOAT32, FLOAT_DTYPES


def test_the_exact_and_the_tolerance_diff():
    actual, wanted = np.array([1, 2.5, 4.001, -0.0]), np.array([1, 2, 4, 0.0])
    assert compare(actual, wanted, Tolerance(atol=0.01), FLOAT32) == Diff(2, 1, 0.5, 0.25)
    assert compare(actual, wanted, Tolerance(rtol=0.3), FLOAT32).n_over_tolerance == 0


def test_non_finite_values_match_only_their_like():
    same = np.array([np.nan, np.inf, -np.inf])
    assert compare(same, same.copy(), Tolerance(), FLOAT32) == Diff()
    actual, wanted = np.array([np.nan, 1, np.inf, 1]), np.array([1, np.nan, -np.inf, np.inf])
    assert compare(actual, wanted, Tolerance(atol=1e9, rtol=1), FLOAT32) == Diff(4, 4, np.inf, np.inf)


@pytest.mark.parametrize("dtype", FLOAT_DTYPES)
def test_the_default_tolerances_are_those_of_torch_testing(dtype):
    theirs = torch.testing._comparison.default_tolerances(getattr(torch, dtype))
    assert (DTYPES[dtype].rtol, DTYPES[dtype].atol) == theirs


def test_the_digest_sees_order_but_not_the_sign_of_zero_or_the_kind_of_nan():
    values = np.array([[0.0, np.nan], [1, 2]], np.float32)
    assert digest(values) == digest(np.array([[-0.0, -np.nan], [1, 2]], np.float32))
    assert digest(values) == digest(np.asfortranarray(values))
    assert digest(values) != digest(values.T)
