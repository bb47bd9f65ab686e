"""A frame is a length in four bytes, and then that many bytes. `Change.append` and every cell are made of frames."""


def frame(data: bytes) -> bytes:
    return len(data).to_bytes(4, "little") + data


def frames_in(data: bytes) -> list[bytes]:
    frames, at = [], 0
    while at < len(data):
        start, at = at + 4, at + 4 + int.from_bytes(data[at : at + 4], "little")
        frames.append(data[start:at])
    return frames
