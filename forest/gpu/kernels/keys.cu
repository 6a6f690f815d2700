// Read a row's values, and turn them into the same keys as on the CPU.

constexpr unsigned SIGN_BIT = 0x80000000u;
constexpr unsigned SMALLEST_NORMAL_BITS = 0x00800000u;
constexpr double LARGEST_DOUBLE = 0x1.fffffffffffffp1023;

// CuPy always compiles with -ftz=true, which takes a subnormal float32 for zero. That
// would send it the wrong way at a split, so these two keep it out of the type float.
INLINE double from_float32_bits(unsigned bits) {
    const unsigned size = bits & ~SIGN_BIT;
    if (size >= SMALLEST_NORMAL_BITS) return __uint_as_float(bits);
    return size * (bits & SIGN_BIT ? -0x1p-149 : 0x1p-149);
}

INLINE unsigned to_float32_bits(double value) {
    if (!(fabs(value) < 0x1p-126)) return __float_as_uint((float)value);
    return (unsigned)rint(fabs(value) * 0x1p149) | (value < 0 ? SIGN_BIT : 0);
}

template <typename Ordered>
INLINE int count_below(const Ordered* sorted, int count, Ordered value) {
    int low = 0, high = count;
    while (low < high) {
        const int middle = low + (high - low) / 2;
        if (sorted[middle] < value) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

// A row's cells are all of its features or, if it is sparse, its stored entries.
struct Row {
    const Model& model;
    const Job& job;
    const Wide number;

    INLINE bool is_sparse() const { return job.indptr != nullptr; }

    INLINE int n_cells() const {
        if (is_sparse()) return job.indptr[number + 1] - job.indptr[number];
        return (int)model.n_features;
    }

    // Returns the cell that holds a feature, or -1 if it is absent.
    INLINE int find(int feature) const {
        if (!is_sparse()) return feature;
        const int* stored = job.indices + job.indptr[number];
        const int cell = count_below(stored, n_cells(), feature);
        return cell < n_cells() && stored[cell] == feature ? cell : -1;
    }

    // Returns a cell's value, rounded to the model's precision.
    INLINE double value(int cell) const {
        const char* at = job.data + (is_sparse()
            ? ((Wide)job.indptr[number] + cell) * job.item_bytes
            : number * job.row_stride + cell * job.feature_stride);
        if (job.item_bytes == 4) return from_float32_bits(*(const unsigned*)at);
        const double given = *(const double*)at;
        return model.is_float64 ? given : from_float32_bits(to_float32_bits(given));
    }

    // Returns the first cell that the model refuses, or -1.
    INLINE int find_refused() const {
        const bool no_nan = is_sparse() ? model.refuses_stored_nan : model.refuses_nan;
        const int count = no_nan || model.refuses_infinity ? n_cells() : 0;
        for (int cell = 0; cell < count; cell++) {
            const double x = value(cell);
            if (no_nan && x != x) return cell;
            if (model.refuses_infinity && fabs(x) > LARGEST_DOUBLE) return cell;
        }
        return -1;
    }

    // Columns are counted from 1, as in a node's control.
    INLINE int key(int column) const {
        const int feature = model.features[column - 1];
        const int cell = find(feature);
        if (cell < 0 && model.absent_is_missing) return KEY_MISSING;
        const double x = cell < 0 ? 0.0 : value(cell);
        if (x != x) {
            return is_sparse() && model.stored_nan_is_highest ? KEY_HIGHEST : KEY_MISSING;
        }
        if (model.missing_ranges) {
            const double* range = model.missing_ranges + 2 * feature;
            if (range[0] <= x && x <= range[1]) return KEY_MISSING;
        }
        if (model.is_float64) {
            const int first = model.cut_bounds[column - 1];
            return count_below(model.cuts + first, model.cut_bounds[column] - first, x);
        }
        const unsigned bits = to_float32_bits(x);
        const int size = (int)(bits & ~SIGN_BIT);
        return bits & SIGN_BIT ? -size : size;
    }
};

// One row's keys in a tile. The tile lies column by column, so the threads of a warp
// use different banks of shared memory whichever columns they ask for.
struct TileRow {
    int* const first;
    const int tile_rows;

    INLINE void fill(const Row& row) const {
        for (int column = 1; column <= (int)row.model.n_columns; column++) {
            first[(column - 1) * tile_rows] = row.key(column);
        }
    }

    INLINE int key(int column) const { return first[(column - 1) * tile_rows]; }
};
