"""The further ways in which a few cases of a run are called, with one record for each."""

from dataclasses import dataclass

from sweep.model.keys import SOME_GRADS

# The two groups. The column `calls` names those that a row went through.
TRAINING, GUARDED = "training", "guarded"
GROUPS = {TRAINING: "as a training loop does", GUARDED: "under guard"}
# In the place of GUARDED, for a kernel that needs aligned operands.
GUARDED_ALIGNED = "guarded_aligned"
# A line of a list of cases that has this comment gets the further calls, whichever others do.
ALL_CALLS = "# all calls"


@dataclass(frozen=True)
class Way:
    # What was done, as the start of a message.
    words: str
    group: str = TRAINING
    # The gradients that it asks for, if those are not the case's own.
    grads: str = ""
    # The operand that it doubles, since a cache may still hold the values of the case's first call.
    updates: str = ""
    needs_gradients: bool = False


def asking_for(grads: str) -> str:
    return f"grads={grads}"


# Those of training have a function of their name in devices/pytorch/loop.py, unless they only set `grads`.
CALLS = {
    "no_grad": Way("under torch.no_grad()", grads="none"),
    "inference_mode": Way("under torch.inference_mode()", grads="none"),
    asking_for("none"): Way("when no operand required a gradient", grads="none"),
    **{
        asking_for(grads): Way(
            f"when only the {grads.replace('_', ' and the ')} required a gradient", grads=grads
        )
        for grads in SOME_GRADS
    },
    **{
        f"updated_{role}": Way(f"in a second call, after the {role} was updated in place", updates=role)
        for role in ("weight", "bias", "input")
    },
    "kept": Way("when it was kept while a later call ran on other tensors"),
    "backward_twice": Way("in a second backward pass through the same graph", needs_gradients=True),
    "accumulated": Way("when it was accumulated into an existing .grad", needs_gradients=True),
    GUARDED: Way(GROUPS[GUARDED], GUARDED),
    GUARDED_ALIGNED: Way(GROUPS[GUARDED], GUARDED),
}
