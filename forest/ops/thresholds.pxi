# Find the threshold of entmax, without sorting.
#
# A score is (alpha - 1) * (logit - largest logit). So the best score is 0, the
# threshold lies in [-1, 0), and a score's gap is its height above the threshold.
#
# Up to alpha = 2 the gaps' norm of order 1 / (alpha - 1) is convex in the threshold.
# Newton's method on that norm never overshoots, so scores that it passes are dropped
# for good. At alpha = 2 this is Michelot's projection onto the simplex.

cdef enum Family:
    SPARSEMAX, ENTMAX15, GENERAL


cdef inline double positive_part(double value) noexcept nogil:
    return value if value > 0 else 0


cdef inline double newton_step(
    Family family, double mass, double slope
) noexcept nogil:
    """`mass` sums the probabilities; `slope` sums the gaps to one power less."""
    return (mass - (1 if family == SPARSEMAX else sqrt(mass))) / slope


cdef inline bint is_last_step(Family family, double mass) noexcept nogil:
    # Beyond sparsemax the norm is smooth, so a step squares the error that is left.
    return not mass > 1 + (2e-15 if family == SPARSEMAX else 1e-10)


cdef inline double polynomial_threshold(
    Family family, double* scores, Py_ssize_t count, double threshold
) noexcept nogil:
    """Raise a lower bound to the threshold of sparsemax or entmax15.

    The scores are overwritten.
    """
    cdef:
        double score, gap, gaps, squares, mass, previous
        Py_ssize_t i, kept
    while True:
        gaps = squares = kept = 0
        for i in range(count):
            scores[kept] = score = scores[i]
            gap = positive_part(score - threshold)
            kept += score > threshold
            gaps += gap
            squares += gap * gap
        count, previous = kept, threshold
        mass = gaps if family == SPARSEMAX else squares
        threshold += newton_step(family, mass, count if family == SPARSEMAX else gaps)
        if is_last_step(family, mass) or threshold == previous:
            return threshold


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
