# The declarations of tables.h, and what both extensions do with a node.

from libc.stdint cimport int32_t, uint8_t, uint16_t, uint32_t, uint64_t


cdef extern from "tables.h" nogil:
    const int32_t KEY_MISSING, KEY_HIGHEST, KEY_LOWEST, INFINITY_BITS
    const uint32_t CONTROL_MISSING_LEFT, CONTROL_SPECIAL, CONTROL_LEAF, CONTROL_RELAY
    const uint32_t TAG_ROW_MASK
    enum:
        CONTROL_COLUMN_SHIFT, TAG_NUMBER_SHIFT, MAX_CURSORS, CURSOR_ROOM
        TILE_ROWS, ROW_SET_BYTES, COLUMN_ROOM, MAX_TOP_SPLITS
        PAGE_TREES, MAX_PAGE_LADDERS, MAX_SET_LADDERS

    ctypedef struct Node:
        int32_t threshold
        uint32_t control

    ctypedef struct Stream:
        const char* at
        const char* end
        int lines_a_turn

    ctypedef struct Cursors:
        uint32_t node[2][CURSOR_ROOM]
        uint32_t tag[CURSOR_ROOM]
        uint32_t control[CURSOR_ROOM]
        int32_t threshold[CURSOR_ROOM]
        uint32_t done_result[CURSOR_ROOM]
        uint32_t done_tag[CURSOR_ROOM]
        Stream next_keys, next_tree

    ctypedef struct RowSet:
        uint64_t words[8]

    ctypedef struct TopSplit:
        uint32_t test
        uint8_t first
        uint8_t middle
        uint16_t end

    ctypedef struct SearchTrees:
        const int32_t* levels
        const int32_t* starts
        const int32_t* n_cuts

    ctypedef struct Page:
        pass


cdef inline uint32_t column_of(uint32_t control, int jump_shift) noexcept nogil:
    return (control & ((<uint32_t>1 << jump_shift) - 1)) >> CONTROL_COLUMN_SHIFT
