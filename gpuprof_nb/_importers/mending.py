"""Mending the invalid JSON that releases of torch.profiler are known to write."""

import re

import msgspec

# Text that Kineto writes without escaping it, found by what stands around it.
_TEXTS = (
    re.compile(rb'("cat": "\w*",\s*"name": )("(?:[^"]++|"(?!ph"|args"))*?")(?=,\s*"pid": )'),
    re.compile(rb'("(?:traceName|Call stack)": )("[^"]*+")(?=\s*[,}])'),  # with Windows' backslashes
)
# A rate over no time, or a value that was left out. A bad time is still refused, with its place.
_NO_NUMBER = re.compile(rb'": (?<!"ts": )(?<!"dur": )(?<!\\": )(?:-?(?:inf|nan|NaN|Infinity))?(?=\s*[,}])')


def _escaped(found: re.Match[bytes]) -> bytes:
    try:
        msgspec.json.decode(found[2], type=msgspec.Raw)
    except msgspec.DecodeError:
        return found[1] + msgspec.json.encode(found[2][1:-1].decode())
    return found[0]


def mended(data: bytes) -> bytes:
    r"""
    >>> mended(rb'"cat": "a", "name": "say "hi"", "pid": 1, "rate": inf, "traceName": "C:\x"}')
    b'"cat": "a", "name": "say \\"hi\\"", "pid": 1, "rate": null, "traceName": "C:\\\\x"}'
    """
    for pattern in _TEXTS:
        data = pattern.sub(_escaped, data)
    return _NO_NUMBER.sub(b'": null', data)
