// What becomes of a row's leaves. Each kind of result is given `start`, then `add` for
// every tree in order, then `finish`.

// As in forest.core.tasks.Link
enum {
    IDENTITY, SIGMOID, SOFTMAX, EXP, SOFTPLUS, SIGNED_SQUARE, STEP, MEAN_AND_VARIANCE,
    SORTED, SOFTPLUS_GAPS, CAPPED_EXP
};

template <typename Item>
INLINE Item* results_of(const Row& row) {
    return (Item*)(row.job.results + row.number * row.job.result_stride);
}

// Returns one of the `width` values that a leaf gives the row.
INLINE double leaf_value(const Row& row, Leaf leaf, int index) {
    const Model& model = row.model;
    const double plain = model.values[leaf.value_row * model.width + index];
    if (!model.linear_constants) return plain;
    double total = model.linear_constants[leaf.value_row];
    const int end = model.linear_bounds[leaf.value_row + 1];
    for (int term = model.linear_bounds[leaf.value_row]; term < end; term++) {
        const int cell = row.find(model.linear_features[term]);
        const double x = cell < 0 ? 0.0 : row.value(cell);
        if (x != x) return plain;
        total += model.linear_weights[term] * x;
    }
    return total;
}

INLINE double linked(int link, double margin, int index) {
    switch (link) {
        case SIGMOID: return 1 / (1 + exp(-margin));
        case EXP: return exp(margin);
        case CAPPED_EXP: return exp(margin > 19 ? 19.0 : margin < -19 ? -19.0 : margin);
        case SOFTPLUS: return (margin > 0 ? margin : 0.0) + log1p(exp(-fabs(margin)));
        case SIGNED_SQUARE: return margin * fabs(margin);
        case STEP: return margin > 0 ? 1.0 : 0.0;
        case MEAN_AND_VARIANCE: return index ? exp(2 * margin) : margin;
        default: return margin;
    }
}

INLINE void softmax(double* margins, int count) {
    double largest = margins[0], total = 0;
    for (int i = 1; i < count; i++) largest = margins[i] > largest ? margins[i] : largest;
    for (int i = 0; i < count; i++) {
        margins[i] = exp(margins[i] - largest);
        total += margins[i];
    }
    for (int i = 0; i < count; i++) margins[i] /= total;
}

// Sorts by insertion, with NaN last: quantiles are few, and seldom out of order.
INLINE void sort_few(double* margins, int count) {
    for (int i = 1; i < count; i++) {
        const double margin = margins[i];
        int at = i;
        for (; at > 0 && margin == margin && !(margins[at - 1] <= margin); at--) {
            margins[at] = margins[at - 1];
        }
        margins[at] = margin;
    }
}

// Most models have one margin or two, which are summed in registers.
struct Margins {
    double first = 0, second = 0;

    INLINE void start(const Row& row) {
        const Model& model = row.model;
        first = model.start[0];
        if (model.n_margins > 1) second = model.start[1];
        double* sums = results_of<double>(row);
        for (int i = 2; i < (int)model.n_margins; i++) sums[i] = model.start[i];
    }

    INLINE void add(const Row& row, int tree, Leaf leaf) {
        if (row.model.has_one_plain_sum) {
            first += row.model.values[leaf.value_row];
            return;
        }
        const int first_margin = row.model.first_margin[tree];
        for (int i = 0; i < (int)row.model.width; i++) {
            const double value = leaf_value(row, leaf, i);
            const int margin = first_margin + i;
            if (margin == 0) {
                first += value;
            } else if (margin == 1) {
                second += value;
            } else if (value != 0) {  // A pure leaf is nearly all zeros.
                results_of<double>(row)[margin] += value;
            }
        }
    }

    INLINE void finish(const Row& row) {
        const Model& model = row.model;
        double* sums = results_of<double>(row);
        sums[0] = first;
        if (model.n_margins > 1) sums[1] = second;
        for (int i = 0; i < (int)model.n_margins; i++) {
            sums[i] = sums[i] / model.divisor[i] + model.offset[i];
        }
    }
};

struct Responses : Margins {
    INLINE void finish(const Row& row) {
        Margins::finish(row);
        const Model& model = row.model;
        double* out = results_of<double>(row);
        for (int i = 0; i < (int)model.n_margins; i++) {
            out[i] = linked((int)model.link, model.scale * out[i], i);
        }
        if (model.link == SOFTMAX) {
            const int* bounds = model.target_bounds;
            for (int i = 0; i < (int)model.n_targets; i++) {
                softmax(out + bounds[i], bounds[i + 1] - bounds[i]);
            }
        }
        if (model.link == SORTED) sort_few(out, (int)model.n_margins);
        if (model.link == SOFTPLUS_GAPS) {
            for (int i = 1; i < (int)model.n_margins; i++) {
                out[i] = out[i - 1] + (1e-6 + linked(SOFTPLUS, out[i], i));
            }
        }
        if (model.adds_complement) {
            out[1] = out[0];
            out[0] = 1 - out[1];
        }
    }
};

struct PerTree {
    INLINE void start(const Row&) {}
    INLINE void finish(const Row&) {}
};

struct LeafIds : PerTree {
    INLINE void add(const Row& row, int tree, Leaf leaf) {
        results_of<Wide>(row)[tree] = *leaf.id;
    }
};

struct TreeValues : PerTree {
    INLINE void add(const Row& row, int tree, Leaf leaf) {
        double* out = results_of<double>(row) + tree * row.model.width;
        for (int i = 0; i < (int)row.model.width; i++) out[i] = leaf_value(row, leaf, i);
    }
};
