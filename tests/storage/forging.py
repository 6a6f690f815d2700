"""A second reader and writer of the format, made from docs/file-format.md alone."""

import json
import math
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
        return self.array(self.json["tables"][name], self.tables)

    def array(self, entry, section):
        count = math.prod(entry["shape"])
        flat = np.frombuffer(section, entry["dtype"], count, entry["offset"])
        return flat.reshape(entry["shape"])

    def join(self, text=None, boundary_shift=0):
        """`boundary_shift` misstates where the JSON ends."""
        text = text or json.dumps(self.json).encode()
        text += b" " * (-len(text) % 64)
        header = text + self.small
        n_json = (len(text) + boundary_shift) % 2**64
        preamble = PREAMBLE.pack(
            *(self.magic, self.version, n_json, len(header), len(self.tables)),
            *(zlib.crc32(header), zlib.crc32(self.tables)),
        )
        return preamble + struct.pack("<I", zlib.crc32(preamble)) + header + self.tables
