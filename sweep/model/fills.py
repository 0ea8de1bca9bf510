"""Where the values of a case's operands come from."""

from dataclasses import dataclass

# For `fill=sampled`. It is prime, so that an index which wraps at a power of two finds another value.
PATTERN_LENGTH = 65_521


@dataclass(frozen=True)
class Fill:
    """A source of operands, by what is known of its values."""

    # The fill whose values it starts from, if that is another.
    drawn_as: str = ""
    whole: bool = False
    # Values are set to zero until every sum fits the dtype.
    thinned: bool = False
    nonfinite: bool = False
    # They are the user's own tensors, and the case's seed is their hash.
    supplied: bool = False
    # An operand is a short pattern that repeats, and only some places of the output come back.
    sampled: bool = False
    # Each role has the signs, zeros and scales that it has in a model.
    like_a_model: bool = False


FILLS = {
    "integers": Fill(whole=True, thinned=True),
    "normal": Fill(),
    "uniform": Fill(),
    "ones": Fill(whole=True),
    "nonfinite": Fill("integers", whole=True, thinned=True, nonfinite=True),
    "large": Fill("integers", whole=True, thinned=True),
    "sampled": Fill("integers", whole=True, sampled=True),
    "model_exact": Fill("integers", whole=True, thinned=True, like_a_model=True),
    "model": Fill("normal", like_a_model=True),
    "zeros": Fill("integers", whole=True, thinned=True),
    "data": Fill(supplied=True),
}
