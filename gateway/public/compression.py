"""Brotli and gzip, off the event loop."""

import asyncio
import zlib
from collections.abc import AsyncIterator, Callable

import brotli

MIN_BYTES = 256  # below this, the saving is lost in the headers
MAX_BYTES = 32 * 2**20


async def compress(chunks: AsyncIterator[bytes], encoding: bytes, max_bytes: int) -> bytes | None:
    """The same input always gives the same bytes. None if there would be over `max_bytes`."""
    process, finish = _compressor(encoding)
    packed = bytearray()
    async for chunk in chunks:
        packed += await asyncio.to_thread(process, chunk)
        if len(packed) > max_bytes:
            return None
    packed += await asyncio.to_thread(finish)
    return bytes(packed) if len(packed) <= max_bytes else None


def _compressor(encoding: bytes) -> tuple[Callable[[bytes], bytes], Callable[[], bytes]]:
    # Middling levels: the first visitor waits for this, and the top ones are ten times slower.
    if encoding == b"br":
        packer = brotli.Compressor(quality=6, lgwin=20)
        return packer.process, packer.finish
    deflater = zlib.compressobj(6, wbits=16 + zlib.MAX_WBITS)
    return deflater.compress, deflater.flush
