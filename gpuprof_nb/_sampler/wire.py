"""Frames from the sampler process. Requests go the other way as lines of JSON."""

import json
import struct
from enum import IntEnum
from typing import Any

# kind, subscription, series, payload bytes
HEADER = struct.Struct("=BIHI")
SAMPLE = struct.Struct("=qd")
ROW_COUNT = struct.Struct("=q")
LARGEST_PAYLOAD = 2048 * SAMPLE.size
# Samples are sent just before each multiple of this on the clock, and the live view is updated just after.
# Each sending wakes a thread in the user's process, which takes the GIL.
BEAT_NS = 100_000_000


class Kind(IntEnum):
    STARTED = 0  # JSON: the series, numbered by position
    SAMPLES = 1  # packed times and values of one series
    FAILED = 2  # JSON: a source that gave up, its series, and why
    LOST = 3  # JSON: a count of samples
    STOPPED = 4  # JSON: costs
    AWAKE = 5
    RESTING = 6  # the last frame until the next wake-up
    OVERFLOWED = 7  # JSON: a count of samples that a device's own buffer lost
    BLOCK = 8  # a count of rows, their times, then the values of each series from this frame's on
    AFTERWORD = 9  # JSON: what a source found to be absent as it ran
    MISSED = 10  # JSON: a count of samples that were not taken or not kept, their series, and why


def frame(kind: Kind, subscription: int, payload: bytes = b"", series: int = 0) -> bytes:
    return HEADER.pack(kind, subscription, series, len(payload)) + payload


def json_frame(kind: Kind, subscription: int, content: Any) -> bytes:
    return frame(kind, subscription, json.dumps(content).encode())
