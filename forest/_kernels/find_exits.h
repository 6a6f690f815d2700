/* Send all rows of a tile through the top of one tree, and write each row's exit.
 *
 * This file is included once for each instruction set, with FIND_EXITS, LANES and
 * TARGET defined. `set_of_test` gives the rows that go right at each test, as a byte
 * offset into `sets`. `sets` and `exits` are aligned to a row set.
 *
 * If `n_levels` is not 0, the tree is symmetric: it is full, all splits of a level make
 * one test, and its first splits are one from each level, the root first.
 */
#define RIGHT_OF(split) ((const LANES *)((const char *)sets + set_of_test[(split)->test]))
#define FROM_EXIT(offset, lane) (*(LANES *)(lanes[lane] + (offset)))

static TARGET void FIND_EXITS(const ScaledSplit *splits, size_t n_splits, int n_levels,
                              const RowSet *sets, const uint32_t *set_of_test,
                              uint8_t *exits) {
    enum { N_LANES = ROW_SET_BYTES / sizeof(LANES) };
    const size_t n_exits = n_splits + 1;
    const LANES none = {0};
    /* from_exit[j] holds the rows whose exit is number j or a later one. */
    LANES from_exit[MAX_TOP_SPLITS + 2][N_LANES];
    LANES planes[8][N_LANES];

    if (n_levels) {
        /* Each level's test is one bit of the exit's number. */
        for (int bit = 0; bit < 8; bit++) {
            const LANES *right = RIGHT_OF(splits + (bit < n_levels ? n_levels - 1 - bit : 0));
            UNROLLED for (int lane = 0; lane < N_LANES; lane++)
                planes[bit][lane] = bit < n_levels ? right[lane] : none;
        }
    } else {
        /* With a base for each lane, every address fits within its instruction. */
        char *lanes[N_LANES];
        UNROLLED for (int lane = 0; lane < N_LANES; lane++) {
            lanes[lane] = (char *)&from_exit[0][lane];
            KEEP_IN_REGISTER(lanes[lane]);
            from_exit[0][lane] = ~none;
            from_exit[n_exits][lane] = none;
        }
        for (const ScaledSplit *split = splits; split < splits + n_splits; split++) {
            const LANES *right = RIGHT_OF(split);
            const size_t first = split->first, middle = split->middle, end = split->end;
            LANES rows[N_LANES];
            UNROLLED for (int lane = 0; lane < N_LANES; lane++)
                rows[lane] = FROM_EXIT(end, lane) | (FROM_EXIT(first, lane) & right[lane]);
            UNROLLED for (int lane = 0; lane < N_LANES; lane++) FROM_EXIT(middle, lane) = rows[lane];
        }

        /* Bit b of an exit's number flips at each multiple of 2^b. Going down from the
         * highest bit, only the odd multiples are new. */
        LANES parity[N_LANES];
        UNROLLED for (int lane = 0; lane < N_LANES; lane++) parity[lane] = none;
        UNROLLED for (int bit = 7; bit >= 0; bit--) {
            for (size_t j = (size_t)1 << bit; j < n_exits; j += (size_t)2 << bit)
                UNROLLED for (int lane = 0; lane < N_LANES; lane++)
                    parity[lane] ^= from_exit[j][lane];
            UNROLLED for (int lane = 0; lane < N_LANES; lane++)
                planes[bit][lane] = parity[lane];
        }
    }

    /* Transpose each 8 x 8 block of bits, by swapping ever larger squares. */
    static const uint64_t low_halves[3] = {
        0x5555555555555555u, 0x3333333333333333u, 0x0F0F0F0F0F0F0F0Fu};
    for (int lane = 0; lane < N_LANES; lane++) {
        LANES block[8];
        UNROLLED for (int i = 0; i < 8; i++) block[i] = planes[i][lane];
        UNROLLED for (int level = 0; level < 3; level++) {
            const int side = 1 << level;
            UNROLLED for (int i = 0; i < 8; i++) {
                if (i & side) continue;
                LANES swap = ((block[i] >> side) ^ block[i + side]) & low_halves[level];
                block[i + side] ^= swap;
                block[i] ^= swap << side;
            }
        }
        UNROLLED for (int i = 0; i < 8; i++) ((LANES *)exits)[i * N_LANES + lane] = block[i];
    }
}

#undef RIGHT_OF
#undef FROM_EXIT
#undef FIND_EXITS
#undef LANES
#undef TARGET
