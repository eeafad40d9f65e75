"""One frozen attrs class for each ONNX operator, with the operator's newest meaning."""

from irfront.ir import op as _op
from irfront.ops.activations import *
from irfront.ops.arithmetic import *
from irfront.ops.attention import *
from irfront.ops.casts import *
from irfront.ops.control import *
from irfront.ops.convolution import *
from irfront.ops.creation import *
from irfront.ops.cumulative import *
from irfront.ops.deformable import *
from irfront.ops.einsum import *
from irfront.ops.functions import *
from irfront.ops.gathering import *
from irfront.ops.images import *
from irfront.ops.layout import *
from irfront.ops.linear_algebra import *
from irfront.ops.linear_attention import *
from irfront.ops.logic import *
from irfront.ops.losses import *
from irfront.ops.measures import *
from irfront.ops.ml.encoders import *
from irfront.ops.ml.features import *
from irfront.ops.ml.linear import *
from irfront.ops.ml.maps import *
from irfront.ops.ml.svm import *
from irfront.ops.ml.trees import *
from irfront.ops.normalization import *
from irfront.ops.opaque import InvalidBranch as InvalidBranch
from irfront.ops.opaque import Opaque as Opaque
from irfront.ops.optionals import *
from irfront.ops.packed import *
from irfront.ops.padding import *
from irfront.ops.pooling import *
from irfront.ops.quantization import *
from irfront.ops.quantized_convolution import *
from irfront.ops.quantized_products import *
from irfront.ops.random import *
from irfront.ops.ranking import *
from irfront.ops.rearranging import *
from irfront.ops.recurrent import *
from irfront.ops.reductions import *
from irfront.ops.regions import *
from irfront.ops.reshaping import *
from irfront.ops.resize import *
from irfront.ops.sampling import *
from irfront.ops.scattering import *
from irfront.ops.selection import *
from irfront.ops.sequences import *
from irfront.ops.signal import *
from irfront.ops.slicing import *
from irfront.ops.softmax import *
from irfront.ops.strings import *
from irfront.ops.unpooling import *

# The stars bring in just the operators, which each family lists in `__all__`.
for _cls in list(globals().values()):
    if isinstance(_cls, type) and issubclass(_cls, _op.Op) and _cls not in (Opaque, InvalidBranch):
        _op.register(_cls)
