"""What a model may ask for. Each limit is far above what real models need."""

NESTING_DEPTH = 32
"""Subgraphs and function calls inside one another."""

NODES = 1_000_000
"""Nodes, after local functions are inlined."""

KNOWN_SIZE = 4096
"""Elements of a value that is computed with NumPy while tracing."""

UNROLLED_ITERATIONS = 128
"""Iterations that are traced one by one, in a loop whose shapes change."""

CACHED_STAGES = 256
"""Compiled programs that one model keeps. The one unused for longest goes first."""
