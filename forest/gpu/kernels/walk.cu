// Take one row through the trees. `Keys` is a TileRow, or the Row itself if the model
// has too many columns for a tile.

struct Leaf {
    int value_row;
    const int* id;
};

// Most models have no splits on sets, and are spared the branch at every step.
template <bool MAY_HAVE_SETS>
INLINE bool goes_right(const Model& model, Node node, int key) {
    const unsigned missing_left = node.control & CONTROL_MISSING_LEFT;
    if (!(MAY_HAVE_SETS && node.control & CONTROL_SPECIAL)) {
        // Adding 1 wraps the key of a missing value around to the smallest.
        return (int)((unsigned)key + missing_left) > node.threshold;
    }
    if (key == KEY_MISSING) return !missing_left;
    const int* set = model.set_cuts + node.threshold;
    return count_below(set + 1, set[0], key) & 1;
}

// Moves `at` through splits until it stands on a leaf or a relay, and returns that.
template <bool MAY_HAVE_SETS, typename Keys>
INLINE Node descend(const Model& model, const Keys& keys, const Node*& at) {
    Node node = *at;
    while (node.control != CONTROL_LEAF && node.control != CONTROL_RELAY) {
        const int column = (node.control & (unsigned)model.column_mask) >> CONTROL_COLUMN_SHIFT;
        at += node.control >> (unsigned)model.jump_shift;
        if (goes_right<MAY_HAVE_SETS>(model, node, keys.key(column))) at++;
        node = *at;
    }
    return node;
}

// The tops of a few trees, which a block of threads holds in shared memory together
struct Stage {
    int first_tree, end_tree;
    int first_node, n_nodes;

    INLINE Stage(const Model& model, int number) {
        first_tree = model.stage_bounds[number];
        end_tree = model.stage_bounds[number + 1];
        first_node = model.top_bounds[first_tree];
        n_nodes = model.top_bounds[end_tree] - first_node;
    }
};

// `staged` is a copy of the stage's nodes.
template <bool MAY_HAVE_SETS, typename Keys>
INLINE Leaf find_leaf(
    const Model& model, const Keys& keys, const Stage& stage, const Node* staged, int tree
) {
    const Node* in_top = staged + (model.top_bounds[tree] - stage.first_node);
    Node node = descend<MAY_HAVE_SETS>(model, keys, in_top);
    if (node.control == CONTROL_LEAF) {
        return {node.threshold, model.top_leaf_ids + stage.first_node + (in_top - staged)};
    }
    // A relay that leaves a top counts from the start of the whole table.
    const Node* at = model.nodes;
    while (node.control == CONTROL_RELAY) {
        at += node.threshold;
        node = descend<MAY_HAVE_SETS>(model, keys, at);
    }
    return {node.threshold, model.leaf_ids + (at - model.nodes)};
}

template <bool MAY_HAVE_SETS, typename Keys, typename Result>
INLINE void walk_stage(
    const Row& row, const Keys& keys, const Stage& stage, const Node* staged,
    Result& result
) {
    for (int tree = stage.first_tree; tree < stage.end_tree; tree++) {
        const Leaf leaf = find_leaf<MAY_HAVE_SETS>(row.model, keys, stage, staged, tree);
        result.add(row, tree, leaf);
    }
}
