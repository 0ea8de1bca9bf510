"""How much a run checked, in the words of a verdict line."""

from collections.abc import Iterator, Mapping

from sweep.model.text import counted, percent
from sweep.store.folder import Manifest
from sweep.store.ledger import Ledger

# Below this share the verdict says "only".
_NEARLY_ALL = 0.9
_PARTS = ("not_run", "unsupported", "passed", "known", "failed")


def how_much_was_checked(manifest: Manifest, ledger: Ledger) -> str:
    parts = list(tensors_checked({label: one["tensors"] for label, one in ledger["devices"].items()}))
    if skipped := ledger["cases"]["skipped_by_import"]:
        found = counted(manifest["plan"]["imported"]["problems"], "convolution")
        parts.append(f"the import skipped {skipped:,} of {found}")
    if (shard := manifest["shard"])["of"] > 1:
        parts.append(f"this is only shard {shard['index']}/{shard['of']}")
    return "; ".join(parts)


def tensors_checked(by_device: Mapping[str, Mapping[str, int]]) -> Iterator[str]:
    """In all, and then for each device that checked much less than its own."""
    counts = {
        label: (one["checked"], sum(one.get(part, 0) for part in _PARTS)) for label, one in by_device.items()
    }
    if counts:
        checked, planned = map(sum, zip(*counts.values(), strict=True))
        yield _words(checked, planned, " checked")
    for label, (checked, planned) in counts.items() if len(counts) > 1 else ():
        if checked < _NEARLY_ALL * planned:
            yield f"{label} checked {_words(checked, planned)}"


def _words(checked: int, planned: int, verb: str = "") -> str:
    text = f"{checked:,} of {counted(planned, 'tensor')}{verb}"
    return f"only {text} ({percent(checked / planned)})" if checked < _NEARLY_ALL * planned else text
