"""The bounds on what a user may ask for. `docs/reference.md` states each of them."""

MAX_TASKS = 10_000_000
MAX_ARRAY_PARTS = 100_000
MAX_SWEEP_ROWS = 2_000_000
MAX_SWEEP_CELLS = 32_000_000
MAX_SWEEP_FILE_BYTES = 64 << 20
MAX_WORKBOOK_BYTES = 256 << 20
MAX_WORKBOOK_MEMORY_BYTES = 2 << 30
MAX_REQUEST_BYTES = 128 << 20
MAX_COMMAND_BYTES = 2 << 20
MAX_DEPENDENCIES = 10_000
MAX_DECLARED_FILES = 10_000
MAX_NODES = 100_000
MAX_GPU_MODELS = 20
MAX_RETRIES = 1_000
MAX_NAME_LENGTH = 200
MAX_SECONDS = 3_650 * 86_400
# Indexes, counts and ids stay exact in JSON readers that hold every number as a double.
MAX_NUMBER = 2**53 - 1
# A plan can reach beyond the last year that a date can have. It is shown as ending here.
LAST_SECOND = 253_370_764_800
MAX_TRACE_BYTES = 1 << 30
MAX_TRACE_LINES = 10_000_000
MAX_TRACE_LINE_LENGTH = 1 << 20
MAX_TRACE_GPUS = 100_000
MAX_TRACE_NUMBER = 2**36
