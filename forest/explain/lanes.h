/* A group of doubles that the SHAP kernels compute with at once. */
#ifndef FOREST_LANES_H
#define FOREST_LANES_H

#if defined(__GNUC__)
#define GROUP_LANES 4
typedef double Lanes __attribute__((vector_size(32), aligned(8), may_alias));
#define SUM_OF(lanes) (((lanes)[0] + (lanes)[2]) + ((lanes)[1] + (lanes)[3]))
#define LANE_OF(lanes, lane) ((lanes)[lane])
#define GATHER(numbers, at, bits)                          \
    ((Lanes){numbers[at[0] | bits], numbers[at[1] | bits], \
             numbers[at[2] | bits], numbers[at[3] | bits]})
#else
#define GROUP_LANES 1
typedef double Lanes;
#define SUM_OF(lanes) (lanes)
#define LANE_OF(lanes, lane) (lanes)
#define GATHER(numbers, at, bits) (numbers[at[0] | bits])
#endif
#define GROUPS_OF(n_points) (((n_points) + GROUP_LANES - 1) / GROUP_LANES)
#define LANES_AT(numbers, index) (((Lanes *)(numbers))[index])

#endif
