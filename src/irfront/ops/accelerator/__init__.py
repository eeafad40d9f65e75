"""irfront's own operators, which `to_integer` and `channels_last` emit."""

from irfront.ir import domain as _domain
from irfront.ops.accelerator import channels_last as _channels_last
from irfront.ops.accelerator import integer as _integer
from irfront.ops.accelerator import normalization as _normalization
from irfront.ops.accelerator.channels_last import *
from irfront.ops.accelerator.channels_last import ChannelsLast as ChannelsLast
from irfront.ops.accelerator.integer import *
from irfront.ops.accelerator.normalization import *

_domain.Domain("ai.irfront", 1, _domain.operators_in(_channels_last, _integer, _normalization))
