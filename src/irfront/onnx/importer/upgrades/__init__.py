"""Version differences end here: each module upgrades the old versions of one family."""

from irfront.onnx.importer.upgrades import (  # noqa: F401  (each adds its steps to a domain)
    attention,
    constant,
    elementwise,
    experimental,
    linear_algebra,
    ml,
    normalization,
    optionals,
    random,
    recurrent,
    reductions,
    resampling,
    shapes,
    signal,
    windows,
)
