"""How many rows the sampler takes at once. `stillface plan` asks too, so this imports no torch."""

# More rows than this are no faster. Without a paged cache, an idle row still takes memory and time.
MAX_ROWS, MAX_UNPAGED_ROWS = 1024, 256
# With pages, a reply starts if this share of its cap fits. Replies of all lengths hold about that on average.
EXPECTED_SHARE = 0.4
TILE_ROWS = 128
# Off the GPU the budget is fixed, so that the plan, and so the numbers, do not depend on the machine.
HOST_BUDGET = 2 << 30
# Left free on a GPU, for activations.
GPU_RESERVE = 1 << 30
# Prompts that are read in one pass. They wait beside the pool, and on a GPU that room is scarce.
PROMPTS_PER_READ = {"cpu": 16, "mps": 16, "cuda": 8}


def sampling_rows(requests: int, *, row_bytes: float, free_on_gpu: float | None, paged: bool = False) -> int:
    """The batch size for sampling, where each row needs `row_bytes`. `free_on_gpu` is None off a GPU."""
    rows = int(HOST_BUDGET // row_bytes)
    if free_on_gpu is not None:
        rows = int((free_on_gpu - GPU_RESERVE) // row_bytes)
        rows = max(rows - PROMPTS_PER_READ["cuda"], rows // 2)
        # Rounded, so that a little more or less free memory gives the same plan.
        rows -= rows % 4 if rows > 4 else 0
        # A few rows beyond a matrix kernel's tile would cost a whole further tile.
        rows -= rows % TILE_ROWS if rows > TILE_ROWS and rows % TILE_ROWS <= TILE_ROWS / 8 else 0
    return max(1, min(rows, MAX_ROWS, MAX_ROWS if paged else MAX_UNPAGED_ROWS, requests))
