"""What a live profile noted of PyTorch's settings. A file can hold anything there."""

from typing import Any

from gpuprof_nb._model.tables import Recording


def _fact(recording: Recording, name: str, kind: type) -> Any:
    facts = recording.stats.get("framework")
    found = facts.get(name) if isinstance(facts, dict) else None
    return found if isinstance(found, kind) else kind()


def loader_workers(recording: Recording, line: int | None) -> int | None:
    """The `num_workers` of the DataLoader that is read at that line, or of all loaders if they agree."""
    loaders = [one for one in _fact(recording, "data_loaders", list) if isinstance(one, dict)]
    counts = [
        one.get("num_workers") for one in [one for one in loaders if one.get("line") == line] or loaders
    ]
    return counts[0] if counts and type(counts[0]) is int and counts.count(counts[0]) == len(counts) else None


def recompilation_reason(recording: Recording) -> str | None:
    """The commonest."""
    reasons = {
        why: count for why, count in _fact(recording, "recompilations", dict).items() if type(count) is int
    }
    return str(max(reasons, key=reasons.__getitem__))[:200] if reasons else None
