# The update rules. Each is one loop that compilers vectorise, over a span of `var`, of
# its state and of the gradient `g`, none of which overlap. The scalars come in the
# order of the inputs in rules.py. Arithmetic stays in the type of the data.

cdef inline Real root(Real x) noexcept nogil:
    return sqrtf(x) if Real is float else sqrt(x)


cdef inline Real power(Real x, Real exponent) noexcept nogil:
    return powf(x, exponent) if Real is float else pow(x, exponent)


cdef inline Real size_of(Real x) noexcept nogil:
    return fabsf(x) if Real is float else fabs(x)


cdef inline Real sign(Real x) noexcept nogil:
    cdef Real one = 1
    return one if x > 0 else -one if x < 0 else x


cdef inline Real prox(Real x, Real rate, Real l1, Real l2) noexcept nogil:
    cdef Real zero = 0, one = 1, size = size_of(x) - rate * l1
    return sign(x) * (zero if size < 0 else size) / (one + rate * l2)


cdef inline void gradient_descent(
    Real* var, const Real* g, Py_ssize_t n, const Real* scalars
) noexcept nogil:
    cdef Real alpha = scalars[0]
    cdef Py_ssize_t i
    for i in range(n):
        var[i] -= alpha * g[i]


cdef inline void proximal_gradient_descent(
    Real* var, const Real* g, Py_ssize_t n, const Real* scalars
) noexcept nogil:
    cdef Real alpha = scalars[0], l1 = scalars[1], l2 = scalars[2]
    cdef Py_ssize_t i
    for i in range(n):
        var[i] = prox(var[i] - alpha * g[i], alpha, l1, l2)


cdef inline void adadelta(
    Real* var, Real* accum, Real* accum_update, const Real* g, Py_ssize_t n,
    const Real* scalars,
) noexcept nogil:
    cdef Real lr = scalars[0], rho = scalars[1], epsilon = scalars[2]
    cdef Real update, rest = 1 - rho
    cdef Py_ssize_t i
    for i in range(n):
        accum[i] = rho * accum[i] + rest * (g[i] * g[i])
        update = g[i] * root(accum_update[i] + epsilon) / root(accum[i] + epsilon)
        var[i] -= lr * update
        accum_update[i] = rho * accum_update[i] + rest * (update * update)


cdef inline void adagrad(
    Real* var, Real* accum, const Real* g, Py_ssize_t n, const Real* scalars
) noexcept nogil:
    cdef Real lr = scalars[0]
    cdef Py_ssize_t i
    for i in range(n):
        accum[i] += g[i] * g[i]
        var[i] -= lr * g[i] / root(accum[i])


cdef inline void proximal_adagrad(
    Real* var, Real* accum, const Real* g, Py_ssize_t n, const Real* scalars
) noexcept nogil:
    cdef Real rate, lr = scalars[0], l1 = scalars[1], l2 = scalars[2]
    cdef Py_ssize_t i
    for i in range(n):
        accum[i] += g[i] * g[i]
        rate = lr / root(accum[i])
        var[i] = prox(var[i] - rate * g[i], rate, l1, l2)


cdef inline void ftrl(
    Real* var, Real* accum, Real* linear, const Real* g, Py_ssize_t n,
    const Real* scalars, bint takes_roots,
) noexcept nogil:
    cdef Real lr = scalars[0], l1 = scalars[1], l2 = scalars[2], exponent = -scalars[3]
    cdef Real total, before, after, pull, weight, zero = 0
    cdef Py_ssize_t i
    for i in range(n):
        total = accum[i] + g[i] * g[i]
        before = root(accum[i]) if takes_roots else power(accum[i], exponent)
        after = root(total) if takes_roots else power(total, exponent)
        pull = linear[i] + (g[i] - var[i] * (after - before) / lr)
        weight = (sign(pull) * l1 - pull) / (after / lr + (l2 + l2))
        var[i] = weight if size_of(pull) > l1 else zero
        accum[i], linear[i] = total, pull


cdef inline void momentum(
    Real* var, Real* accum, const Real* g, Py_ssize_t n, const Real* scalars
) noexcept nogil:
    cdef Real lr = scalars[0], decay = scalars[1]
    cdef bint use_nesterov = scalars[2] != 0
    cdef Py_ssize_t i
    for i in range(n):
        accum[i] = decay * accum[i] + g[i]
        var[i] -= lr * (g[i] + decay * accum[i] if use_nesterov else accum[i])


cdef inline void adam(
    Real* var, Real* m, Real* v, const Real* g, Py_ssize_t n, const Real* scalars
) noexcept nogil:
    cdef:
        Real one = 1, beta1 = scalars[3], beta2 = scalars[4], epsilon = scalars[5]
        Real rate = scalars[2] * root(one - scalars[1]) / (one - scalars[0])
        Real weight, grad, mean, square
        bint use_nesterov = scalars[6] != 0
        Py_ssize_t i
    for i in range(n):
        weight, grad = var[i], g[i]
        mean = m[i] + (one - beta1) * (grad - m[i])
        square = v[i] + (one - beta2) * (grad * grad - v[i])
        m[i], v[i] = mean, square
        if use_nesterov:
            mean = beta1 * mean + (one - beta1) * grad
        var[i] = weight - rate * mean / (root(square) + epsilon)


cdef inline void adam_w(
    Real* var, Real* m, Real* v, const Real* g, Py_ssize_t n, const Real* scalars
) noexcept nogil:
    cdef:
        Real kept = scalars[0], rate = scalars[1], gain1 = scalars[2]
        Real beta2 = scalars[3], gain2 = scalars[4], floor = scalars[5]
        Real weight, grad, mean, square
        Py_ssize_t i
    for i in range(n):
        weight, grad = var[i], g[i]
        mean = m[i] + gain1 * (grad - m[i])
        square = beta2 * v[i] + gain2 * grad * grad
        m[i], v[i] = mean, square
        var[i] = kept * weight - rate * mean / (root(square) + floor)


cdef inline void rms_prop(
    Real* var, Real* ms, Real* mom, const Real* g, Py_ssize_t n, const Real* scalars
) noexcept nogil:
    cdef Real lr = scalars[0], rho = scalars[1], decay = scalars[2]
    cdef Real epsilon = scalars[3], rest = 1 - rho
    cdef Py_ssize_t i
    for i in range(n):
        ms[i] = rho * ms[i] + rest * (g[i] * g[i])
        mom[i] = decay * mom[i] + lr * g[i] / root(ms[i] + epsilon)
        var[i] -= mom[i]


cdef inline void add_sign(
    Real* var, Real* m, const Real* g, Py_ssize_t n, const Real* scalars
) noexcept nogil:
    cdef Real lr = scalars[0], alpha = scalars[1], sign_decay = scalars[2]
    cdef Real beta = scalars[3], rest = 1 - beta
    cdef Py_ssize_t i
    for i in range(n):
        m[i] = beta * m[i] + rest * g[i]
        var[i] -= lr * g[i] * (alpha + sign_decay * sign(g[i]) * sign(m[i]))


cdef inline void power_sign(
    Real* var, Real* m, const Real* g, Py_ssize_t n, const Real* scalars
) noexcept nogil:
    cdef:
        Real lr = scalars[0], strength = scalars[1] * scalars[2], beta = scalars[3]
        # The signs leave the exponential three values, or NaN.
        Real gain = <Real>exp(strength), loss = <Real>exp(-strength)
        Real agreement, scale, one = 1
        Py_ssize_t i
    for i in range(n):
        m[i] = beta * m[i] + (one - beta) * g[i]
        agreement = sign(g[i]) * sign(m[i])
        scale = gain if agreement > 0 else one + strength * agreement
        var[i] -= lr * g[i] * (loss if agreement < 0 else scale)
