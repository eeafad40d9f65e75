"""One frozen attrs class for each ONNX operator, with the operator's newest meaning."""

from irfront.ops import domains as domains
from irfront.ops.control.flow import *
from irfront.ops.control.loops import *
from irfront.ops.control.optionals import *
from irfront.ops.control.sequences import *
from irfront.ops.math.arithmetic import *
from irfront.ops.math.cumulative import *
from irfront.ops.math.einsum import *
from irfront.ops.math.linear_algebra import *
from irfront.ops.math.logic import *
from irfront.ops.math.random import *
from irfront.ops.math.ranking import *
from irfront.ops.math.reductions import *
from irfront.ops.math.signal import *
from irfront.ops.math.transcendental import *
from irfront.ops.ml.encoders import *
from irfront.ops.ml.features import *
from irfront.ops.ml.linear import *
from irfront.ops.ml.maps import *
from irfront.ops.ml.svm import *
from irfront.ops.ml.trees import *
from irfront.ops.nn.activations import *
from irfront.ops.nn.attention import *
from irfront.ops.nn.convolution import *
from irfront.ops.nn.deformable import *
from irfront.ops.nn.detection import *
from irfront.ops.nn.images import *
from irfront.ops.nn.linear_attention import *
from irfront.ops.nn.losses import *
from irfront.ops.nn.normalization import *
from irfront.ops.nn.pooling import *
from irfront.ops.nn.recurrent import *
from irfront.ops.nn.resize import *
from irfront.ops.nn.sampling import *
from irfront.ops.nn.softmax import *
from irfront.ops.nn.unpooling import *
from irfront.ops.opaque import InvalidBranch as InvalidBranch
from irfront.ops.opaque import Opaque as Opaque
from irfront.ops.quantized.convolution import *
from irfront.ops.quantized.packed import *
from irfront.ops.quantized.products import *
from irfront.ops.quantized.quantization import *
from irfront.ops.tensor.casts import *
from irfront.ops.tensor.creation import *
from irfront.ops.tensor.gathering import *
from irfront.ops.tensor.layout import *
from irfront.ops.tensor.padding import *
from irfront.ops.tensor.rearranging import *
from irfront.ops.tensor.reshaping import *
from irfront.ops.tensor.scattering import *
from irfront.ops.tensor.selection import *
from irfront.ops.tensor.shape_queries import *
from irfront.ops.tensor.slicing import *
from irfront.ops.text.strings import *

# isort: split
# These are defined by formulas of the operators above.
from irfront.ops import accelerator as accelerator
from irfront.ops import microsoft as microsoft
