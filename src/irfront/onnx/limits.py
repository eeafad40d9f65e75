"""Bounds on what a model may ask for. Each is far above what real models need."""

from irfront.ir import types

MAX_NESTING = 64
"""How deep subgraphs and calls of local functions may nest, counted together."""

MAX_NODES = 5_000_000
"""How many nodes a model may have once its functions are inlined, subgraphs included."""

MAX_RANK = types.MAX_RANK
"""How many axes a tensor may have, which is also NumPy's limit."""

MAX_TENSOR_BYTES = 2**63 - 1
"""How large a tensor may claim to be: NumPy cannot describe a larger one, even an empty one."""

MAX_PROTOBUF_BYTES = 2**31 - 1
"""How large protobuf lets a model be, apart from its external data."""

MAX_PROTOBUF_DEPTH = 100
"""How deep protobuf lets messages nest. Each subgraph takes three levels."""

MAX_GZIP_RATIO = 100
"""How many times its own size a gzip file may expand to, beyond `GZIP_ALLOWANCE`."""

GZIP_ALLOWANCE = 64 * 2**20
"""How many bytes a gzip file may expand to whatever its size."""
