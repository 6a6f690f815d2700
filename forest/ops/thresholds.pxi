# Find the threshold of entmax, without sorting.
#
# A score is (alpha - 1) * (logit - largest logit). So the best score is 0, the
# threshold lies in [-1, 0), and a score's gap is its height above the threshold.
#
# Up to alpha = 2 the gaps' norm of order 1 / (alpha - 1) is convex in the threshold.
# Newton's method on that norm climbs to the root and never overshoots. At alpha = 2
# this is Michelot's projection onto the simplex.


cdef inline double positive_part(double value) noexcept nogil:
    return value if value > 0 else 0


cdef inline void sum_gaps(
    const double* scores, Py_ssize_t count, Py_ssize_t stride, bint squares,
    const double* thresholds, double* masses, double* slopes, bint avx2,
) noexcept nogil:
    """See `sum_gaps_avx2`. `squares` means entmax15, else it is sparsemax."""
    cdef:
        double gap
        Py_ssize_t i, lane
    if avx2:
        sum_gaps_avx2(scores, count, stride, squares, thresholds, masses, slopes)
        return
    for lane in range(GROUP):
        masses[lane] = slopes[lane] = 0
    for i in range(count):
        for lane in range(GROUP):
            gap = positive_part(scores[i * stride + lane] - thresholds[lane])
            masses[lane] += gap * gap if squares else gap
            slopes[lane] += gap if squares else <double>(gap > 0)


cdef inline double group_sum(const double* x) noexcept nogil:
    return ((x[0] + x[4]) + (x[2] + x[6])) + ((x[1] + x[5]) + (x[3] + x[7]))


cdef inline double newton_step(bint squares, double mass, double slope) noexcept nogil:
    return (mass - (sqrt(mass) if squares else 1)) / slope


cdef inline bint is_far(bint squares, double mass) noexcept nogil:
    """Tell whether more is needed than the step from here."""
    # A norm of squares is smooth, so that step squares the error that is left.
    return mass > 1 + (1e-10 if squares else 2e-15)


cdef inline double row_threshold(
    bint squares, double* scores, Py_ssize_t count, double threshold, bint avx2
) noexcept nogil:
    """Raise a lower bound to the threshold. The scores are padded to whole groups."""
    cdef:
        double thresholds[GROUP]
        double masses[GROUP]
        double slopes[GROUP]
        double mass
        Py_ssize_t lane, n_groups = (count + GROUP - 1) // GROUP
    for lane in range(GROUP):
        scores[count + lane] = -1
    while True:
        for lane in range(GROUP):
            thresholds[lane] = threshold
        sum_gaps(scores, n_groups, GROUP, squares, thresholds, masses, slopes, avx2)
        mass = group_sum(masses)
        threshold += newton_step(squares, mass, group_sum(slopes))
        if not is_far(squares, mass) or threshold == thresholds[0]:
            return threshold


cdef inline void tile_thresholds(
    bint squares, const double* scores, Py_ssize_t width, double* thresholds, bint avx2
) noexcept nogil:
    """Find the threshold of each column of ``scores[width][LANES]``."""
    cdef:
        double masses[LANES]
        double slopes[LANES]
        # A lane that is done stands still, so that its neighbours cannot affect it.
        int64_t is_moving[LANES]
        int64_t any_moving = True
        double before, after
        Py_ssize_t lane, group
    for lane in range(LANES):
        thresholds[lane], is_moving[lane] = -1, True
    while any_moving:
        for group in range(LANES // GROUP):
            lane = group * GROUP
            sum_gaps(
                scores + lane, width, LANES, squares, thresholds + lane,
                &masses[lane], &slopes[lane], avx2,
            )
        any_moving = False
        for lane in range(LANES):
            before = thresholds[lane]
            after = before + newton_step(squares, masses[lane], slopes[lane])
            thresholds[lane] = after if is_moving[lane] else before
            is_moving[lane] &= is_far(squares, masses[lane]) & (after != before)
            any_moving |= is_moving[lane]


cdef inline double soft_weight(double gap_less_one, double alpha) noexcept nogil:
    # As alpha nears 1 so do the gaps, and forming them would round away the logits.
    return exp(log1p(gap_less_one) / (alpha - 1)) if gap_less_one > -1 else 0


cdef inline double soft_rise(
    double* scores, Py_ssize_t count, double alpha
) noexcept nogil:
    """Return 1 + the threshold for 1 < alpha < 2. The scores are overwritten."""
    cdef:
        double weight, mass, slope, previous, rise = 0
        Py_ssize_t i, kept
    while True:
        mass = slope = kept = 0
        for i in range(count):
            weight = soft_weight(scores[i] - rise, alpha)
            if weight > 0:
                mass += weight
                slope += weight / (1 + (scores[i] - rise))
                scores[kept] = scores[i]
                kept += 1
        count, previous = kept, rise
        rise -= mass * expm1((1 - alpha) * log(mass)) / slope
        # The norm is barely smooth as alpha nears 2, so this asks for more.
        if not mass > 1 + 1e-13 or rise == previous:
            return rise


cdef inline void weigh_softly(
    const double* scores, Py_ssize_t count, double alpha, double* weights
) noexcept nogil:
    cdef Py_ssize_t i
    memcpy(weights, scores, count * sizeof(double))
    cdef double rise = soft_rise(weights, count, alpha)
    for i in range(count):
        weights[i] = soft_weight(scores[i] - rise, alpha)


cdef inline double hard_weight(double gap, double alpha) noexcept nogil:
    return pow(gap, 1 / (alpha - 1)) if gap > 0 else 0


cdef inline double hard_threshold(
    double* scores, Py_ssize_t count, double alpha
) noexcept nogil:
    """Bisect for alpha > 2, where no norm is convex. The scores are overwritten."""
    cdef:
        double mass, low = -1, high = -pow(count, 1 - alpha)
        double middle = (low + high) / 2
        Py_ssize_t i, kept
    while low < middle < high:
        mass = kept = 0
        for i in range(count):
            mass += hard_weight(scores[i] - middle, alpha)
            scores[kept] = scores[i]
            kept += scores[i] > low
        if mass >= 1:
            low = middle
        else:
            high = middle
        count, middle = kept, (low + high) / 2
    return low


cdef inline void weigh_hard(
    const double* scores, Py_ssize_t count, double alpha, double* weights
) noexcept nogil:
    """Blend the weights at the two floats around the threshold, to a mass of 1.

    A weight can leap between them: at alpha = 10, a gap of 1e-16 weighs 0.017.
    """
    cdef:
        double low, high, part, mass = 0, leap = 0
        Py_ssize_t i
    memcpy(weights, scores, count * sizeof(double))
    low = hard_threshold(weights, count, alpha)
    high = nextafter(low, 0)
    for i in range(count):
        weights[i] = hard_weight(scores[i] - high, alpha)
        mass += weights[i]
        leap += hard_weight(scores[i] - low, alpha) - weights[i]
    part = (1 - mass) / leap if leap > 0 and mass < 1 else 0
    for i in range(count):
        weights[i] += part * (hard_weight(scores[i] - low, alpha) - weights[i])
