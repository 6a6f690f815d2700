// The kernels. A thread takes one row through every tree in order, so its sums are the
// CPU's bit for bit, and no other thread writes its results.

// Room for the nodes of one stage, and then the tile of keys if there is one
extern __shared__ Node shared_memory[];

template <typename Result>
INLINE void score_tile(const Model& model, const Job& job) {
    const int lane = threadIdx.x, tile_rows = blockDim.x;
    const Row row = {model, job, (Wide)blockIdx.x * tile_rows + lane};
    Node* const staged = shared_memory;
    // A thread reads only the keys that it wrote, so they need no barrier.
    const TileRow tile = {(int*)(staged + model.stage_room) + lane, tile_rows};
    Result result;

    // Threads past the last row must stay, to copy nodes and to meet at the barriers.
    const bool has_row = row.number < job.n_rows;
    if (has_row) {
        const int refused = row.find_refused();
        if (refused >= 0) {
            const unsigned long long place = row.number * model.n_features + refused;
            atomicMin(job.first_refused, place);
        }
        if (model.has_tile) tile.fill(row);
        result.start(row);
    }

    for (int number = 0; number < (int)model.n_stages; number++) {
        const Stage stage(model, number);
        for (int i = lane; i < stage.n_nodes; i += tile_rows) {
            staged[i] = model.top_nodes[stage.first_node + i];
        }
        __syncthreads();  // The stage is whole.
        if (has_row && model.has_tile && !model.set_cuts) {
            walk_stage<false>(row, tile, stage, staged, result);
        } else if (has_row && model.has_tile) {
            walk_stage<true>(row, tile, stage, staged, result);
        } else if (has_row) {
            walk_stage<true>(row, row, stage, staged, result);
        }
        __syncthreads();  // No thread needs it any more.
    }
    if (has_row) result.finish(row);
}

// The largest of TILE_ROWS in records.py. Asking for no more than 4 such blocks on each
// multiprocessor leaves a thread enough registers.
#define KERNEL extern "C" __global__ void __launch_bounds__(256, 4)

KERNEL margins(const Model model, const Job job) {
    score_tile<Margins>(model, job);
}

KERNEL responses(const Model model, const Job job) {
    score_tile<Responses>(model, job);
}

KERNEL leaf_ids(const Model model, const Job job) {
    score_tile<LeafIds>(model, job);
}

KERNEL tree_values(const Model model, const Job job) {
    score_tile<TreeValues>(model, job);
}
