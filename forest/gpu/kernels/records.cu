// The records that the kernels read, as records.py packs them.
//
// The .cu files are compiled as one text, in the order that source.py gives. They
// compile for the host too, which is how they are tested without a device.

#define INLINE __device__ __forceinline__

// Keys and control words are those of _kernels/tables.h, which needs headers that NVRTC lacks.
constexpr int KEY_MISSING = 0x7FFFFFFF;
constexpr int KEY_HIGHEST = KEY_MISSING - 2;
constexpr unsigned CONTROL_MISSING_LEFT = 1;
constexpr unsigned CONTROL_SPECIAL = 2;
constexpr unsigned CONTROL_COLUMN_SHIFT = 2;
constexpr unsigned CONTROL_LEAF = 0;
constexpr unsigned CONTROL_RELAY = CONTROL_SPECIAL;

struct alignas(8) Node {
    int threshold;
    unsigned control;
};

// Each field of the records below takes 8 bytes, so they have no padding.
typedef long long Wide;

struct Model {
    // How values become keys
    Wide n_features;
    Wide n_columns;
    const int* features;
    Wide is_float64;
    const int* cut_bounds;
    const double* cuts;
    const double* missing_ranges;  // or null
    Wide refuses_nan;
    Wide refuses_stored_nan;
    Wide refuses_infinity;
    Wide stored_nan_is_highest;
    Wide absent_is_missing;
    Wide has_tile;

    // The trees
    const Node* nodes;
    const int* leaf_ids;
    const int* set_cuts;  // null if no split is on a set
    Wide column_mask;
    Wide jump_shift;

    // Their tops, as in tops.py
    const Node* top_nodes;
    const int* top_leaf_ids;
    const int* top_bounds;
    const int* stage_bounds;
    Wide n_stages;
    Wide stage_room;

    // What the leaves give
    const double* values;
    Wide width;
    const int* first_margin;
    const double* linear_constants;  // null if the leaves are plain
    const int* linear_bounds;
    const int* linear_features;
    const double* linear_weights;

    // What becomes of their sums
    Wide n_margins;
    Wide has_one_plain_sum;  // one margin, and no linear leaves
    const double* start;
    const double* divisor;
    const double* offset;
    Wide link;
    double scale;
    Wide n_targets;
    const int* target_bounds;
    Wide adds_complement;
};

// One launch: a block of rows, and the place for its results.
struct Job {
    Wide n_rows;
    const char* data;
    Wide item_bytes;  // 4 or 8

    // For dense rows, in bytes
    Wide row_stride;
    Wide feature_stride;

    // For CSR rows, whose indices ascend. Else both are null.
    const int* indices;
    const int* indptr;

    char* results;
    Wide result_stride;  // in bytes
    unsigned long long* first_refused;
};
