"""MediaPipe's custom TFLite operator Convolution2DTransposeBias, which its selfie segmentation models use.

    opsmith run selfie_segmentation.tflite --input photo.jpg --plugin transpose_conv_bias.py

It is a transposed convolution, so it needs no operator of its own: a translation makes it native.
"""

import struct

import opsmith
from opsmith import ops

SAME, VALID = 1, 2
OPTIONS = struct.Struct("<3i")  # the padding, and the strides along the width and the height


@opsmith.translates("tflite", "Convolution2DTransposeBias")
def transpose_conv_bias(node):
    x, weight, bias = (node.input(position) for position in range(3))
    options = bytes(node.attribute("options"))  # a C struct, and so no FlexBuffers map of attributes
    if len(options) < OPTIONS.size:
        raise opsmith.Error(f"its options must have {OPTIONS.size} bytes, but have {len(options)}")
    padding, across, down = OPTIONS.unpack_from(options)
    if padding not in (SAME, VALID) or min(across, down) < 1 or (x.rank, weight.rank) != (4, 4):
        raise opsmith.Error(f"it cannot take {x.type} and {weight.type} with {padding=} and strides {down, across}")

    pads = []
    for size, taps, stride in zip(x.shape[1:3], weight.shape[1:3], (down, across), strict=True):
        total = max(taps - (size - 1) % stride - 1, 0) if padding == SAME else 0
        pads.append((total // 2, total - total // 2))
    return ops.conv_transpose(x, weight, bias, strides=(down, across), pads=pads)
