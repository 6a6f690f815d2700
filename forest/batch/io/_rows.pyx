"""Find where the rows of delimited text begin and end. PyArrow parses their cells.

PyArrow alone cannot say on which line a row began, and one stray quote makes it
read the rows that follow as a single cell.
"""

from libc.stdint cimport int64_t, uint8_t

import numpy as np

cdef enum:
    TAB = 9
    LINE_FEED = 10
    RETURN = 13
    SPACE = 32
    QUOTE = 34

# In place of a number of cells
cdef enum:
    BROKEN_QUOTE = -1
    UNFINISHED = -2
    EMPTY = 0


cdef struct Text:
    const uint8_t* chars
    Py_ssize_t size
    uint8_t separator
    Py_ssize_t max_row_bytes
    bint is_final


cdef struct Row:
    Py_ssize_t stop
    Py_ssize_t n_lines
    Py_ssize_t n_cells


def find_rows(
    bytes text not None, uint8_t separator, Py_ssize_t max_rows,
    Py_ssize_t max_row_bytes, bint is_final, Py_ssize_t min_empty_cells,
):
    """Find up to `max_rows` whole rows.

    A line of only empty cells is a row if it has at least `min_empty_cells` of them.
    Unless the text is final, a row that may go on beyond it is left for later.

    Returns
    -------
    rows : int64 array of shape (n_rows, 4)
        Each row's first byte, the byte after its line end, the number of lines before
        it, and its number of cells. That is 0 if all are empty, and -1 if a quote is
        not closed properly; such a row ends with the line on which the quote opens.
    n_bytes, n_lines : int
        How much of the text was used.
    """
    found = np.empty((min(max_rows, len(text)), 4), np.int64)
    cdef:
        int64_t[:, ::1] rows = found
        Text source = Text(text, len(text), separator, max_row_bytes, is_final)
        Py_ssize_t start = 0, n_lines = 0, n_rows = 0
        Row row
        bint is_empty
    with nogil:
        while start < source.size and n_rows < rows.shape[0]:
            row = read_row(&source, start)
            if row.n_cells == UNFINISHED:
                break
            is_empty = is_blank(&source, start, row.stop)
            if not is_empty or row.n_cells >= min_empty_cells:
                rows[n_rows, 0], rows[n_rows, 1] = start, row.stop
                rows[n_rows, 2] = n_lines
                rows[n_rows, 3] = EMPTY if is_empty else row.n_cells
                n_rows += 1
            start = row.stop
            n_lines += row.n_lines
    return found[:n_rows], start, n_lines


cdef inline Row read_row(const Text* text, Py_ssize_t start) noexcept nogil:
    cdef:
        const uint8_t* chars = text.chars
        uint8_t separator = text.separator
        Py_ssize_t at = start, size = text.size, n_cells = 1, n_lines = 1
        Row cell
    while True:
        while at < size and (chars[at] > QUOTE or not is_special(chars[at])):
            n_cells += chars[at] == separator
            at += 1
        if at == size or chars[at] != QUOTE:
            return end_row(text, at, n_lines, n_cells)
        if at > start and chars[at - 1] != separator:
            at += 1  # Within a cell a quote is a plain character: 5" nails.
            continue
        cell = read_quoted(text, at)
        if cell.n_cells == UNFINISHED:
            return cell
        if cell.n_cells == BROKEN_QUOTE:
            while at < size and not is_line_end(chars[at]):
                at += 1
            return end_row(text, at, n_lines, BROKEN_QUOTE)
        at = cell.stop
        n_lines += cell.n_lines - 1


cdef inline Row read_quoted(const Text* text, Py_ssize_t start) noexcept nogil:
    """Read from an opening quote to the closing one."""
    cdef:
        const uint8_t* chars = text.chars
        Py_ssize_t at = start + 1, n_lines = 1
        Py_ssize_t limit = min(text.size, start + text.max_row_bytes)
        uint8_t following
    while at < limit:
        if chars[at] != QUOTE:
            n_lines += chars[at] == RETURN or (
                chars[at] == LINE_FEED and chars[at - 1] != RETURN
            )
            at += 1
            continue
        # At the end of a text that is not final, the row is unfinished anyway.
        following = chars[at + 1] if at + 1 < text.size else LINE_FEED
        if following == QUOTE:
            at += 2
        elif n_lines == 1 or following == text.separator or is_line_end(following):
            return Row(at + 1, n_lines, 1)
        else:
            return Row(at, n_lines, BROKEN_QUOTE)  # This quote opens a later cell.
    if limit == text.size and not text.is_final:
        return Row(limit, n_lines, UNFINISHED)
    return Row(limit, n_lines, BROKEN_QUOTE)


cdef inline Row end_row(
    const Text* text, Py_ssize_t at, Py_ssize_t n_lines, Py_ssize_t n_cells
) noexcept nogil:
    """Take the line end that begins at `at`."""
    if at < text.size and text.chars[at] == RETURN:
        at += 1
    if at == text.size:
        return Row(at, n_lines, n_cells if text.is_final else UNFINISHED)
    return Row(at + (text.chars[at] == LINE_FEED), n_lines, n_cells)


cdef inline bint is_blank(
    const Text* text, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    cdef:
        const uint8_t* chars = text.chars
        Py_ssize_t at = start
        uint8_t byte
        bint has_quotes = False, has_separator = False
    while at < stop:
        byte = chars[at]
        if byte == text.separator:
            has_separator = True
        elif byte == QUOTE and at + 1 < stop and chars[at + 1] == QUOTE:
            if at > start and chars[at - 1] != text.separator:
                return False
            has_quotes = True
            at += 1
        elif not (byte in (SPACE, TAB) or is_line_end(byte)):
            return False
        at += 1
    # A lone "" is how a table of one column writes a missing value.
    return has_separator or not has_quotes


cdef inline bint is_line_end(uint8_t byte) noexcept nogil:
    return byte == LINE_FEED or byte == RETURN


cdef inline bint is_special(uint8_t byte) noexcept nogil:
    return byte == QUOTE or is_line_end(byte)
