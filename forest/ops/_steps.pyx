# distutils: extra_compile_args = -fno-math-errno -fno-trapping-math
# Neither flag changes a result. They let loops with roots and choices be vectorised.
"""Optimizer steps, in place.

`forest.ops._stepping` passes packed arrays of one float dtype that do not overlap, and
its own copy of any row numbers, which it has checked.
"""

cimport numpy as cnp
from libc.math cimport exp, fabs, fabsf, pow, powf, sqrt, sqrtf
from libc.stdint cimport int64_t

from forest.ops.dispatch cimport Real, avx2_void, portable_void, prefetch

import numpy as np

include "updates.pxi"

cdef enum:
    MAX_ARRAYS = 3
    ROWS_AHEAD = 8
    CACHE_LINE = 64

cdef enum Rule:
    GRADIENT_DESCENT, PROXIMAL_GRADIENT_DESCENT, ADADELTA, ADAGRAD, PROXIMAL_ADAGRAD
    FTRL, MOMENTUM, ADAM, ADAM_W, RMS_PROP, ADD_SIGN, POWER_SIGN

cdef dict RULES = {
    "gradient_descent": GRADIENT_DESCENT,
    "proximal_gradient_descent": PROXIMAL_GRADIENT_DESCENT,
    "adadelta": ADADELTA,
    "adagrad": ADAGRAD,
    "proximal_adagrad": PROXIMAL_ADAGRAD,
    "ftrl": FTRL,
    "momentum": MOMENTUM,
    "adam": ADAM,
    "adam_w": ADAM_W,
    "rms_prop": RMS_PROP,
    "add_sign": ADD_SIGN,
    "power_sign": POWER_SIGN,
}

cdef struct Job:
    Rule rule
    bint is_double
    void* state[MAX_ARRAYS]  # `var` first; it also fills the places not in use
    const void* grad
    const void* scalars
    const int64_t* rows  # NULL for a dense step, which is one row
    Py_ssize_t n_rows
    Py_ssize_t start  # of the span, in a dense step
    Py_ssize_t width

cnp.import_array()


def step(
    str rule, state, cnp.ndarray grad, cnp.ndarray scalars, cnp.ndarray rows, bint avx2,
    Py_ssize_t start, Py_ssize_t stop,
):
    """Step the elements from `start` to `stop` or, in turn, these rows of that size."""
    cdef Job job
    cdef Py_ssize_t i
    job.rule = RULES[rule]
    job.is_double = cnp.PyArray_TYPE(grad) == cnp.NPY_DOUBLE
    for i in range(MAX_ARRAYS):
        job.state[i] = cnp.PyArray_DATA(state[i if i < len(state) else 0])
    job.grad, job.scalars = cnp.PyArray_DATA(grad), cnp.PyArray_DATA(scalars)
    job.rows = NULL if rows is None else <int64_t*>cnp.PyArray_DATA(rows)
    job.n_rows = 1 if rows is None else len(rows)

    # Large arrays tend to start equally far into a cache line. A dense step does that
    # line first, so that no vector after it straddles two.
    cdef Py_ssize_t item = 8 if job.is_double else 4, head = 0
    if rows is None:
        head = (-(<size_t>job.state[0] + start * item)) % CACHE_LINE // item
        head = min(head, stop - start)
    with nogil:
        run_span(&job, start, start + head, avx2)
        run_span(&job, start + head, stop, avx2)


def are_plain_and_apart(list groups not None):
    """Tell whether equal places in the lists hold packed arrays of one shape.

    All must have the dtype of the first, and lie apart. All but those of the last list,
    the gradients, must be writeable.
    """
    cdef:
        list variables = groups[0]
        Py_ssize_t group, index, count = len(variables)
        cnp.ndarray array, bounds = np.empty((len(groups) * count, 2), np.uintp)
        size_t* span = <size_t*>cnp.PyArray_DATA(bounds)
    for group in range(len(groups)):
        for index in range(count):
            if not cnp.PyArray_CheckExact(groups[group][index]):
                return False
            array = groups[group][index]
            if not (
                cnp.PyArray_ISCARRAY_RO(array)
                and cnp.PyArray_TYPE(array) == cnp.PyArray_TYPE(variables[0])
                and cnp.PyArray_SAMESHAPE(array, variables[index])
                and (cnp.PyArray_ISWRITEABLE(array) or group == len(groups) - 1)
            ):
                return False
            span[0] = <size_t>cnp.PyArray_DATA(array)
            span[1] = span[0] + cnp.PyArray_NBYTES(array)
            span += 2
    starts, ends = np.sort(bounds.T)
    return bool((ends[: len(ends) - 1] <= starts[1:]).all())


def step_each(
    str rule, list state, list grads, cnp.ndarray scalars, bint avx2, Py_ssize_t most
):
    """Step the plain arrays of up to `most` elements, and list the others' places."""
    cdef Py_ssize_t index, size
    large = []
    for index in range(len(grads)):
        size = cnp.PyArray_SIZE(grads[index])
        if size > most:
            large.append(index)
        else:
            arrays = [group[index] for group in state]
            step(rule, arrays, grads[index], scalars, None, avx2, 0, size)
    return large


cdef void run_span(
    Job* job, Py_ssize_t start, Py_ssize_t stop, bint avx2
) noexcept nogil:
    job.start, job.width = start, stop - start
    if not job.width:
        return
    if avx2:
        run_avx2(job)
    else:
        run_portable(job)


cdef portable_void run_portable(const Job* job) noexcept nogil:
    run(job)


cdef avx2_void run_avx2(const Job* job) noexcept nogil:
    run(job)


cdef inline void run(const Job* job) noexcept nogil:
    if job.is_double:
        step_rows(job, <const double*>job.grad)
    else:
        step_rows(job, <const float*>job.grad)


cdef inline void step_rows(const Job* job, const Real* grad) noexcept nogil:
    cdef Py_ssize_t i, k, at
    for k in range(job.n_rows):
        if k + ROWS_AHEAD < job.n_rows:
            for i in range(MAX_ARRAYS):
                prefetch(<Real*>job.state[i] + job.rows[k + ROWS_AHEAD] * job.width)
        at = job.rows[k] * job.width if job.rows else job.start
        update(
            job.rule, <Real*>job.state[0] + at, <Real*>job.state[1] + at,
            <Real*>job.state[2] + at, grad + job.start + k * job.width, job.width,
            <const Real*>job.scalars,
        )


cdef inline void update(
    Rule rule, Real* var, Real* a, Real* b, const Real* g, Py_ssize_t n,
    const Real* scalars,
) noexcept nogil:
    if rule == GRADIENT_DESCENT:
        gradient_descent(var, g, n, scalars)
    elif rule == PROXIMAL_GRADIENT_DESCENT:
        proximal_gradient_descent(var, g, n, scalars)
    elif rule == ADADELTA:
        adadelta(var, a, b, g, n, scalars)
    elif rule == ADAGRAD:
        adagrad(var, a, g, n, scalars)
    elif rule == PROXIMAL_ADAGRAD:
        proximal_adagrad(var, a, g, n, scalars)
    elif rule == FTRL:
        # The usual power gets a loop of its own, because pow is not vectorised.
        if scalars[3] == -0.5:
            ftrl(var, a, b, g, n, scalars, True)
        else:
            ftrl(var, a, b, g, n, scalars, False)
    elif rule == MOMENTUM:
        momentum(var, a, g, n, scalars)
    elif rule == ADAM:
        adam(var, a, b, g, n, scalars)
    elif rule == ADAM_W:
        adam_w(var, a, b, g, n, scalars)
    elif rule == RMS_PROP:
        rms_prop(var, a, b, g, n, scalars)
    elif rule == ADD_SIGN:
        add_sign(var, a, g, n, scalars)
    else:
        power_sign(var, a, g, n, scalars)
