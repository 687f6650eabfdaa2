"""Values that the Java tool runs with. In its XML they earn a warning; anywhere else they are mistakes."""

import re

_ANY_TEXT = {
    "ydb.preferLocalDc": "false",
    "metrics.enabled": "false",
    "job.apply.partitioning": "HASH",
    "job.streams.create": "true",  # The Java tool never read this key, and always created.
}
_ZERO_OR_LESS = {
    "job.query.seconds": "30",
    "job.dict.scan.seconds": "5",  # The Java tool then checked at every tick of its timer.
    "job.batch.select": "1",
}


def java_fallback(key: str, refused: object) -> str | None:
    """What to read in place of a value that the key's reader has refused."""
    if key in _ZERO_OR_LESS:
        return _ZERO_OR_LESS[key] if re.fullmatch(r"\+?0+|-[0-9]+", str(refused).strip()) else None
    for name, fallback in _ANY_TEXT.items():
        if key == name or key.endswith(f".{name}"):
            return fallback
    return None
