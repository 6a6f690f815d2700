"""A second reader and writer of the format, made from docs/file-format.md alone."""

import json
import struct
import zlib

import numpy as np

PREAMBLE = struct.Struct("<12sIQQQII12x")


class Parts:
    """A file taken apart. `join` repairs its lengths and checksums."""

    def __init__(self, contents):
        self.magic, self.version, n_json, n_header, *_ = PREAMBLE.unpack_from(contents)
        self.json = json.loads(contents[64 : 64 + n_json])
        self.small = bytearray(contents[64 + n_json : 64 + n_header])
        self.tables = bytearray(contents[64 + n_header :])

    def table(self, name):
        """Return a view through which a table can be changed."""
        entry = self.json["tables"][name]
        count = np.prod(entry["shape"])
        flat = np.frombuffer(self.tables, entry["dtype"], count, entry["offset"])
        return flat.reshape(entry["shape"])

    def join(self, text=None):
        text = text or json.dumps(self.json).encode()
        text += b" " * (-len(text) % 64)
        header = text + self.small
        preamble = PREAMBLE.pack(
            *(self.magic, self.version, len(text), len(header), len(self.tables)),
            *(zlib.crc32(header), zlib.crc32(self.tables)),
        )
        return preamble + struct.pack("<I", zlib.crc32(preamble)) + header + self.tables
