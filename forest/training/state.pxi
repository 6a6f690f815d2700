# The records that the parts of the grower share.

cdef enum Kind:
    # One weight and one sum describe a set of rows.
    ONE_TARGET
    TWO_CLASS_GINI
    # There is a sum for each class or output.
    MANY_CLASS_GINI  # one output, and sums of squares that are exact in any order
    GINI
    ENTROPY
    MANY_TARGETS

cdef enum:
    MAX_BINS = 4096  # A column with more distinct values is always sorted.
    MAX_CELLS = 32768  # bins times classes or outputs
    MAX_CANDIDATES = 2 * MAX_BINS + 1024
    MAX_RUNS = 64
    FEW_ROWS = 64  # So many are sorted in registers.
    MAX_CLASSES_IN_BITS = 64
    MAX_DRAWN = 64
    MIN_ROWS_IN_EXCERPT = 32
    MIN_ROWS_TO_PRUNE = 48
    ROWS_PER_BUCKET = 4
    MAX_BUCKETS = 1024
    WORK_BETWEEN_CHECKS = 4_000_000  # some tens of milliseconds
    LANES = 4  # the doubles in a vector register

cdef struct Column:
    # Each row's key, of `width` bytes. Keys are in the order of the values.
    const uint8_t* keys
    size_t width
    uint32_t mask
    uint32_t missing  # the key of a missing value, which is above every other
    uint32_t reach  # Values whose keys are further apart never count as equal.
    const float* values  # by key; NULL if there are too many to keep

cdef struct Table:
    const char* cells
    Py_ssize_t row_stride
    Py_ssize_t column_stride
    const uint32_t* source_rows  # each row's number in `cells`; NULL if it is its own
    const Column* columns
    const double* targets
    Py_ssize_t n_columns
    float tolerance  # Values that are no further apart count as equal.

# A copy of the keys and targets of one node's rows, which fits in the cache
cdef struct Excerpt:
    Table table
    Column* columns
    double* targets
    uint32_t* source_rows
    uint32_t* rows
    Py_ssize_t capacity  # in rows; 0 if none is ever made
    Py_ssize_t first_pending  # Pending nodes from this one on use it. -1 if none does.

cdef struct Limits:
    Py_ssize_t max_features
    Py_ssize_t max_depth
    Py_ssize_t min_samples_split
    Py_ssize_t min_samples_leaf
    double min_weight_fraction_leaf
    double min_impurity_decrease

# A node that waits for its turn
cdef struct Pending:
    uint32_t* rows
    Sums* sums
    Py_ssize_t n_rows
    Py_ssize_t depth
    Py_ssize_t parent  # -1 unless it is a right child
    Py_ssize_t n_constants
    double impurity

# The node that is being split
cdef struct Node:
    Py_ssize_t n_rows
    uint32_t* rows
    Sums* sums  # for each row, its weight and its weighted target, or its class
    Sums total
    bint knows_range
    double lowest_target
    double highest_target
    # For the kinds with many sums. Classes that are absent from the node have no slot.
    Py_ssize_t n_slots
    Py_ssize_t n_padded  # n_slots, rounded up to whole vectors
    uint32_t* slots  # by row and output
    Py_ssize_t* slot_ends  # by output
    double* slot_totals
    double total_squares

cdef struct Split:
    double score
    Py_ssize_t feature  # -1 until one is found
    uint32_t last_left_key
    double threshold
    bint missing_go_left
    Sums left  # for the kinds with one sum, in a node of more than two rows

# A feature that varies in the node, and waits to be tried
cdef struct Drawn:
    Py_ssize_t feature
    uint32_t* keys  # of the node's rows
    KeyRange used
    bint has_missing
    # For the random splitter, whose `used` leaves out the missing key
    uint32_t random
    Split split

# Consecutive candidates that split one feature
cdef struct Run:
    Py_ssize_t feature
    Py_ssize_t end
    bint marks_are_keys  # Otherwise they are positions in the node.
    bint missing_go_left

# Splits that wait to be scored together. Each run ends with a mark that is no split.
cdef struct Candidates:
    # A mark stands for the highest value on the left. Its complement rules a split out.
    int32_t marks[MAX_CANDIDATES]
    Sums left[MAX_CANDIDATES]  # `score_candidates` says what the sum is for each kind.
    double products[MAX_CANDIDATES]
    double scores[MAX_CANDIDATES]
    Py_ssize_t count
    Py_ssize_t n_runs
    Run runs[MAX_RUNS]

# Where the fields of scikit-learn's node records lie
cdef struct NodeLayout:
    Py_ssize_t itemsize
    Py_ssize_t left_child
    Py_ssize_t right_child
    Py_ssize_t feature
    Py_ssize_t threshold
    Py_ssize_t impurity
    Py_ssize_t n_node_samples
    Py_ssize_t weighted_n_node_samples
    Py_ssize_t missing_go_to_left

cdef struct Tree:
    NodeLayout layout
    char* nodes
    double* values
    Py_ssize_t n_nodes
    Py_ssize_t capacity
    Py_ssize_t depth
    double weight

cdef struct State:
    # Scratch space of a fixed size, which comes first so as to be aligned. The bins and
    # cells are all zero between uses.
    Sums bins[MAX_BINS]
    uint32_t bin_rows[MAX_BINS]
    double cells[MAX_CELLS]
    Sums before[MAX_BUCKETS + 8]
    double gains[MAX_BUCKETS]
    int64_t is_promising[MAX_BUCKETS]
    Candidates candidates

    bint uses_avx2
    Table table  # the whole table or the excerpt
    Table whole_table
    Excerpt excerpt
    Limits limits
    Kind kind
    bint splits_at_random
    bint draws_side_first  # whether the side for missing values precedes the threshold
    bint sums_are_exact
    bint keeps_rows_in_order  # outside an excerpt
    Py_ssize_t n_outputs
    Py_ssize_t n_classes  # the most in any output; 1 for regression
    Py_ssize_t n_values  # n_outputs * n_classes
    double* xlogx  # x * log(x) for each whole number below n_xlogx
    Py_ssize_t n_xlogx

    uint32_t random
    double min_weight_leaf
    bint weights_are_whole
    bint weights_are_ones
    Py_ssize_t* features
    uint32_t* rows  # Each node's are next to each other.
    Sums* sums
    Pending* pending
    double* tallies  # one for each pending node
    Py_ssize_t n_pending
    Py_ssize_t pending_capacity
    Node node
    Drawn drawn[MAX_DRAWN]
    Py_ssize_t n_drawn
    Split best
    Tree tree

    # Scratch space that grows with the data
    uint32_t* drawn_keys
    Py_ssize_t key_capacity
    const uint32_t* keys  # those of the feature being tried
    uint32_t* positions[2]
    uint64_t* items[2]
    Sums* spare_sums
    uint32_t* slot_of_value
    uint64_t* left_bits
    uint64_t* class_bits  # by slot and word, a bit for each row of the node
    double* left_slots

    Py_ssize_t work  # the cells read since `should_stop` was last asked
    bint (*should_stop)(void*) noexcept nogil
    void* owner
    bint is_stopped


cdef inline void count_work(State* state, Py_ssize_t n_cells) noexcept nogil:
    state.work += n_cells
    if state.work > WORK_BETWEEN_CHECKS and not state.is_stopped:
        state.work = 0
        state.is_stopped = state.should_stop(state.owner)


cdef inline bint has_one_sum(const State* state) noexcept nogil:
    return state.kind <= TWO_CLASS_GINI


cdef inline bint is_regression(const State* state) noexcept nogil:
    return state.kind == ONE_TARGET or state.kind == MANY_TARGETS
