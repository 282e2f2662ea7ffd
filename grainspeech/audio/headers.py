"""What libsndfile lets pass: files that were cut short, and mp3s whose length it would guess."""

import os
import re
import struct
from typing import BinaryIO

from grainspeech.base.errors import BadEntryError

_UNKNOWN_SIZE = 0x7FFF0000  # programs that write to a pipe put a size near 2^31 or 2^32 in the header
_MAX_CHUNKS = 1000
_MAX_OGG_PAGE = 65307
_MAX_MP3_TRAILER, _MAX_MP3_FRAME = 1 << 20, 1441
_FORGIVEN_ZEROS = 1000  # the last frame may end in some, and the decoder searches 1,024 bytes for another


def refuse_non_audio(head: bytes) -> None:
    """Names the usual impostors, from a file's first kilobyte."""
    if not head:
        raise BadEntryError("the file is empty")
    if head.startswith(b"version https://git-lfs"):
        raise BadEntryError("it is a Git LFS pointer, not audio; run `git lfs pull`")
    if head.startswith(b"\x93NUMPY"):
        raise BadEntryError("it is a .npy array, such as features, and not audio")
    if head.startswith(b"NIST_1A") and b"embedded-shorten" in head:
        raise BadEntryError("it is SPHERE compressed with shorten; unpack it with `sph2pipe -f wav` first")


def refuse_truncated(file: BinaryIO, head: bytes) -> None:
    """Raises if the container promises more bytes than the file holds."""
    size = file.seek(0, os.SEEK_END)
    try:
        promised = _promised_size(file, head, size)
    except struct.error:  # the header itself is cut; the decoder says so
        return
    if promised > size:
        raise BadEntryError(f"the file is truncated: its header promises {promised} bytes and it has {size}")


def _promised_size(file: BinaryIO, head: bytes, size: int) -> int:
    magic = head[:4]
    if magic == b"RIFF":
        return _end_of_chunk(file, b"data", "<")
    if magic in (b"FORM", b"RIFX"):
        return _end_of_chunk(file, b"SSND" if magic == b"FORM" else b"data", ">")
    if magic in (b"RF64", b"riff"):  # 64-bit WAV in its two spellings
        total = struct.unpack_from("<q", head, 20 if magic == b"RF64" else 16)[0]
        return total if total < 2**62 else 0
    if magic == b".snd":
        start, length = struct.unpack_from(">II", head, 4)
        return start + length if length < _UNKNOWN_SIZE else 0
    if magic == b"NIST":
        sizes = dict(re.findall(rb"(sample_count|channel_count|sample_n_bytes) -\w+ (\d+)", head))
        if len(sizes) == 3:
            samples, channels, width = map(int, sizes.values())
            return 1024 + samples * channels * width
    if magic == b"OggS":
        return _end_of_last_page(file, size)
    return 0


def _end_of_chunk(file: BinaryIO, wanted: bytes, byte_order: str) -> int:
    position = 12
    for _ in range(_MAX_CHUNKS):
        file.seek(position)
        name, length = struct.unpack(byte_order + "4sI", file.read(8))
        if name == wanted:
            return position + 8 + length if length < _UNKNOWN_SIZE else 0
        position += 8 + length + length % 2
    return 0


def _end_of_last_page(file: BinaryIO, size: int) -> int:
    start = file.seek(max(0, size - _MAX_OGG_PAGE))
    tail = file.read()
    page = tail.rfind(b"OggS\0")
    if page < 0:
        return 0
    table = page + 27
    segments = tail[table - 1] if table <= len(tail) else 0
    return start + table + segments + sum(tail[table : table + segments])


def skip_tags(file: BinaryIO, head: bytes) -> tuple[int, bytes]:
    """Where the audio starts after any ID3 tags, and its first bytes."""
    start = 0
    while head.startswith(b"ID3") and len(head) >= 10:
        start += 10 + (head[6] << 21 | head[7] << 14 | head[8] << 7 | head[9]) + (10 if head[5] & 16 else 0)
        file.seek(start)
        head = file.read(1024)
    while start and head.startswith(b"\0"):  # some taggers leave zeros after the tag
        start = file.seek(start + len(head) - len(head.lstrip(b"\0")))
        head = file.read(1024)
    return start, head


def refuse_joined(file: BinaryIO, start: int, head: bytes) -> None:
    """libsndfile would stop, without a word, at the end of the first of several mp3 or Ogg files in one."""
    size = file.seek(0, os.SEEK_END)
    is_joined = False
    xing = max(head.find(b"Xing", 0, 44), head.find(b"Info", 0, 44))
    if head.startswith(b"OggS"):
        file.seek(max(0, size - _MAX_OGG_PAGE))
        last_page = file.read().rpartition(b"OggS\0")[2]
        is_joined = len(last_page) > 13 and last_page[9:13] != head[14:18]  # the streams' serial numbers
    elif head.startswith(b"\xff") and 0 < xing < len(head) - 16 and head[xing + 7] & 3 == 3:  # it counts its bytes
        end = file.seek(start + int.from_bytes(head[xing + 12 : xing + 16], "big"))
        following = file.read(131)
        following = following[128:] if following.startswith(b"TAG") else following
        is_joined = size - end > max(1024, (end - start) // 100) and following.startswith((b"ID3", head[:2]))
    if is_joined:
        raise BadEntryError(
            "it is several audio files joined end to end; re-encode it, as with `ffmpeg -i IN OUT.flac`"
        )


def is_mp3_without_length(head: bytes) -> bool:
    """Whether there is no Xing or Info frame to give the length."""
    is_mpeg = len(head) > 4 and head[0] == 0xFF and head[1] & 0xE0 == 0xE0 and head[1] & 6 != 0
    return is_mpeg and b"Xing" not in head[:44] and b"Info" not in head[:44]


def is_unfinished_ogg(file: BinaryIO, head: bytes) -> bool:
    """A file that was cut between two pages is whole in every other way. So is the recording of a live stream."""
    if not head.startswith(b"OggS"):
        return False
    file.seek(max(0, file.seek(0, os.SEEK_END) - _MAX_OGG_PAGE))
    flags = file.read().rpartition(b"OggS\0")[2][:1]
    return bool(flags) and not flags[0] & 4


def is_float_wave64(head: bytes) -> bool:
    """In the extensible header that ffmpeg writes, which libsndfile takes for integers."""
    return head.startswith(b"riff") and head[64:66] == b"\xfe\xff" and head[88:90] == b"\x03\x00"


def end_of_mp3(file: BinaryIO) -> int:
    """Before a Lyrics3 tag or a long run of zeros, which the decoder would take for damage."""
    start = file.seek(max(0, file.seek(0, os.SEEK_END) - _MAX_MP3_TRAILER))
    whole = file.read()
    tail = whole[:-128] if whole[-128:].startswith(b"TAG") else whole
    if tail.endswith((b"LYRICS200", b"LYRICSEND")) and b"LYRICSBEGIN" in tail:
        whole = tail = tail[: tail.rfind(b"LYRICSBEGIN")]
    sound = len(tail.rstrip(b"\0"))
    return start + (sound + _FORGIVEN_ZEROS if len(tail) - sound > _MAX_MP3_FRAME else len(whole))
