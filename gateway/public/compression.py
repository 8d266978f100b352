"""Compressing files. Larger ones go to threads, in lanes, so that none waits for a far larger."""

import asyncio
import hashlib
import zlib
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import brotli

# The first visitor waits for the quick level. The thorough one is 25 times slower, and saves an
# eighth more. Brotli's top level takes three times as long again, for little.
QUICK, THOROUGH = 6, 10

SMALL_BYTES = 16 * 1024  # Compressing this much takes less time than handing it to a thread.

_STEP_BYTES = 256 * 1024


class Lane(NamedTuple):
    max_bytes: int
    at_once: int  # Files that are read ahead of the lane's one thread.
    thread: ThreadPoolExecutor


LANES = tuple(
    Lane(max_bytes, at_once, ThreadPoolExecutor(1, "compression"))
    for max_bytes, at_once in [(2**17, 16), (2**20, 4), (2**63, 1)]
)
BACKGROUND = ThreadPoolExecutor(1, "recompression")


def compress_small(data: bytes, encoding: bytes) -> bytes | None:
    """Returns the quickly compressed bytes, or None if they are no fewer."""
    process, finish = _compressor(encoding, QUICK)
    return packed if len(packed := process(data) + finish()) < len(data) else None


async def compress(
    chunks: AsyncIterator[bytes],
    encoding: bytes,
    level: int,
    max_bytes: int,
    thread: ThreadPoolExecutor,
) -> bytes | None:
    """Returns the same bytes for the same input, or None if there would be over `max_bytes`."""
    process, finish = _compressor(encoding, level)
    packed, run = bytearray(), asyncio.get_running_loop().run_in_executor
    async for chunk in chunks:
        # A step cannot be interrupted, and a worker that is stopping has to wait for it.
        for start in range(0, len(chunk), _STEP_BYTES):
            packed += await run(thread, process, chunk[start : start + _STEP_BYTES])
            if len(packed) > max_bytes:
                return None
    packed += await run(thread, finish)
    return bytes(packed) if len(packed) <= max_bytes else None


def _compressor(
    encoding: bytes, level: int
) -> tuple[Callable[[bytes], bytes], Callable[[], bytes]]:
    if encoding == b"br":
        packer = brotli.Compressor(quality=level, lgwin=20)
        return packer.process, packer.finish
    deflater = zlib.compressobj(level, wbits=16 + zlib.MAX_WBITS)
    return deflater.compress, deflater.flush


async def unpacked_sha256(
    chunks: AsyncIterator[bytes], encoding: bytes, max_bytes: int, thread: ThreadPoolExecutor
) -> str | None:
    """Returns the hash of what a browser would decode. None if that fails or passes `max_bytes`."""
    unpacker, inflater = brotli.Decompressor(), zlib.decompressobj(16 + zlib.MAX_WBITS)
    digest, room = hashlib.sha256(), max_bytes

    def feed(chunk: bytes) -> None:
        nonlocal room
        while room >= 0:
            if encoding == b"br":
                part, chunk = unpacker.process(chunk, output_buffer_limit=_STEP_BYTES), b""
            else:
                part, chunk = inflater.decompress(chunk, _STEP_BYTES), inflater.unconsumed_tail
            digest.update(part)
            room -= len(part)
            if not part:
                return

    try:
        async for chunk in chunks:
            await asyncio.get_running_loop().run_in_executor(thread, feed, chunk)
            if room < 0 or inflater.unused_data:
                return None
    except (brotli.error, zlib.error):
        return None
    return digest.hexdigest() if unpacker.is_finished() or inflater.eof else None
