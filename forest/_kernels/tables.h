/* The records that the kernels read. docs/engine.md explains how they fit together. */
#ifndef FOREST_TABLES_H
#define FOREST_TABLES_H

#include <stddef.h>
#include <stdint.h>

/* A key is an int32 that orders values as the model's thresholds do. A missing value
 * has the largest key, so that adding 1 wraps it around to the smallest. */
#define KEY_MISSING INT32_MAX
#define KEY_HIGHEST (INT32_MAX - 2)
#define KEY_LOWEST INT32_MIN
/* The key of float32 infinity. No threshold's key is larger in size. */
#define INFINITY_BITS 0x7F800000

/* From its lowest bit up, a node's control holds two flags, the column of the key that it
 * tests, and the distance to its left child, which the right child follows.
 *
 *   kind    control                      threshold
 *   split   as above                  the highest key that goes left, plus MISSING_LEFT
 *   set     as above, with SPECIAL    where its count of cuts, then the cuts, start
 *   leaf    CONTROL_LEAF                 its row in the table of values
 *   relay   CONTROL_RELAY                the distance to the split that it stands for
 *
 * Column 0 always holds KEY_LOWEST, so a step taken from a leaf stays on it. */
#define CONTROL_MISSING_LEFT 1u
#define CONTROL_SPECIAL 2u
#define CONTROL_COLUMN_SHIFT 2
#define CONTROL_LEAF 0u
#define CONTROL_RELAY CONTROL_SPECIAL

typedef struct {
    int32_t threshold;
    uint32_t control;
} Node;

/* A cursor is one row on its way through one tree. Its tag holds its number within its
 * group in the high bits and, in the low ones, where its row's keys start. */
#define MAX_CURSORS 256
#define TAG_NUMBER_SHIFT 20
#define TAG_ROW_MASK ((1u << TAG_NUMBER_SHIFT) - 1)
/* Vector loops run past the last cursor. The odd size also keeps the arrays from
 * lying a multiple of 4 KB apart, which would stall loads behind stores. */
#define CURSOR_ROOM (MAX_CURSORS + 16)

/* Memory that will be wanted soon. It is fetched a few cache lines at a time between other
 * work, since a burst of prefetches would stall that work or be dropped. */
typedef struct {
    const char *at, *end;
    int lines_a_turn; /* for each step of eight cursors */
} Stream;

typedef struct {
    uint32_t node[2][CURSOR_ROOM]; /* each step reads one and writes the other */
    uint32_t tag[CURSOR_ROOM];
    uint32_t control[CURSOR_ROOM]; /* of the node that the last step left */
    int32_t threshold[CURSOR_ROOM];
    uint32_t key_at[CURSOR_ROOM];
    uint32_t done_result[CURSOR_ROOM];
    uint32_t done_tag[CURSOR_ROOM];
    Stream next_keys, next_tree;
} Cursors;

/* A set of the rows of a tile. Row r is bit r / 64 of byte r % 64, which makes the
 * transpose in find_exits come out in the order of the rows. */
#define TILE_ROWS 512
#define ROW_SET_BYTES (TILE_ROWS / 8)
/* For a column of a tile. The odd size spreads columns over the sets of the cache. */
#define COLUMN_ROOM (TILE_ROWS + 16)

typedef struct {
    uint64_t words[ROW_SET_BYTES / 8];
} RowSet;

/* A split in the top of a tree, whose exits are numbered from left to right. It leads
 * to the exits from `first` up to `end`, and its right child to those from `middle`. */
#define MAX_TOP_SPLITS 255

typedef struct {
    uint32_t test;
    uint8_t first;
    uint8_t middle;
    uint16_t end;
} TopSplit;

/* A search tree for each of several runs of sorted cuts, as search.h describes. */
typedef struct {
    const int32_t *levels;
    const int32_t *starts;
    const int32_t *n_cuts;
} SearchTrees;

/* One split from each of several small trees. A node's place is its distance from its root,
 * and the splits of a book's page p have their children at places 2p + 1 and 2p + 2. */
#define PAGE_TREES 64
#define MAX_PAGES 127
#define MAX_PAGE_LADDERS 128
#define MAX_SET_LADDERS 32

typedef struct {
    uint8_t ladder[PAGE_TREES];
    int8_t threshold[PAGE_TREES]; /* the highest rank that goes left */
    uint8_t place[PAGE_TREES];
} Page;

#endif
