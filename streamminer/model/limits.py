"""Hard limits on the input. Input that exceeds one is rejected, with the limit named."""

from streamminer.model.money import SCALE

MAX_MESSAGE_BYTES = 8 << 20
MAX_MESSAGE_DEPTH = 64
MAX_BASKET_LINES = 50_000
MAX_TEXT_LENGTH = 1_000
"""Characters in an item's code or name, a basket's id or a stream's name."""
MAX_LINE_AMOUNT = 10**11 * SCALE
"""A line's amount, cost or quantity, in ten-thousandths."""
MAX_STREAMS = 100_000
MAX_OPEN_BINS = 1_000_000
MAX_WINDOW_BINS = 1_000
