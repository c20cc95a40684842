"""The private formats, against the index formulas of the graph engine's converters."""

import ctypes as c
import math

import numpy as np
import pytest
from cann_client import NCHW, NZ, TYPES, Compiled, fails, int64s, pointers

NC1HWC0, FRACTAL_Z = 3, 4
RANDOM = np.random.default_rng(5)


def integers(*shape):
    return RANDOM.integers(-3, 4, shape).astype(np.float16)


def conversions(cann):
    cann.aclrtSynchronizeStream(cann.stream)
    cann.control.upflow_emu_read_conversions(counts := (c.c_uint64 * 3)())
    cann.control.upflow_emu_reset()
    return dict(zip(("layouts", "casts", "of_weights"), counts))


def nc1hwc0(image):
    stored = np.zeros((len(image), -(-image.shape[1] // 16), *image.shape[2:], 16), image.dtype)
    n, channel, h, w = np.indices(image.shape)
    stored[n, channel // 16, h, w, channel % 16] = image
    return stored


def fractal_z(filters, groups):
    outputs, inputs = len(filters) // groups, filters.shape[1]
    sharing = min(math.lcm(math.lcm(inputs, 16) // inputs, math.lcm(outputs, 16) // outputs), groups)
    c1, n1 = -(-sharing * inputs // 16), -(-sharing * outputs // 16)
    stored = np.zeros((-(-groups // sharing), c1, *filters.shape[2:], n1 * 16, 16), filters.dtype)
    o, i, h, w = np.indices(filters.shape)
    place = o // outputs % sharing
    column = place * inputs + i
    stored[o // outputs // sharing, column // 16, h, w, place * outputs + o % outputs, column % 16] = filters
    return stored.reshape(-1, n1, 16, 16)


def blocked_filters(cann, filters, groups):
    stored = fractal_z(filters, groups)
    return cann.view(cann.upload(stored), filters, format=FRACTAL_Z, storage=stored.shape)


def convolve(cann, x, filters, groups=1, channels=20, math_type=0):
    out = cann.output(np.empty((1, channels, 2, 2), getattr(x, "like", x).dtype))
    cann.launch("Convolution", x, filters, None, [1, 1], [0, 0], [1, 1], False, [0, 0], groups, out, math_type)
    return cann.read(out)


@pytest.mark.parametrize(("channels", "inputs", "groups"), [(20, 18, 1), (20, 1, 20), (60, 4, 10), (34, 17, 2)])
def test_the_310p_convolves_with_fractal_z_and_saves_a_conversion(cann310, channels, inputs, groups):
    x, filters = integers(1, inputs * groups, 3, 4), integers(channels, inputs, 2, 3)
    expected = convolve(cann310, x, filters, groups, channels)
    assert conversions(cann310) == {"layouts": 3, "casts": 0, "of_weights": 1}
    got = convolve(cann310, x, blocked_filters(cann310, filters, groups), groups, channels)
    np.testing.assert_array_equal(got, expected)
    assert conversions(cann310) == {"layouts": 2, "casts": 0, "of_weights": 0}


def test_lowered_precision_costs_a_cast_of_each_operand(cann310):
    convolve(cann310, integers(1, 2, 2, 2).astype("f"), integers(20, 2, 1, 1).astype("f"), math_type=2)
    assert conversions(cann310) == {"layouts": 3, "casts": 3, "of_weights": 2}


def test_aclnn_refuses_other_uses_of_private_formats(cann, cann310):
    x, filters = integers(1, 1, 2, 2), integers(20, 1, 1, 1)
    with fails("161002.*on the 310P"):
        convolve(cann, x, blocked_filters(cann, filters, 1))
    with fails("161002.*FRACTAL_Z of"):
        convolve(cann310, integers(1, 20, 2, 2), blocked_filters(cann310, filters, 1), groups=20)
    with fails("161002.*NC1HWC0"):
        convolve(
            cann310, cann310.view(cann310.upload(nc1hwc0(x)), x, format=NC1HWC0, storage=(1, 1, 2, 2, 16)), filters
        )


def test_a_product_takes_a_transposed_view_of_fractal_nz(cann8):
    x, weight = integers(3, 20), integers(35, 20)
    stored = np.zeros((2, 3, 16, 16), np.float16)
    m, n = np.indices(weight.shape)
    stored[n // 16, m // 16, m % 16, n % 16] = weight
    view = cann8.view(cann8.upload(stored), weight.T, strides=(1, 20), format=NZ, storage=stored.shape)
    cann8.launch("Mm", x, view, out := cann8.output(x @ weight.T), 0)
    np.testing.assert_array_equal(cann8.read(out), x @ weight.T)


def described(cann, image, stored):
    desc = cann.owned(
        cann.aclCreateTensorDesc(TYPES[image.dtype], 4, int64s(image.shape), NCHW), "aclDestroyTensorDesc"
    )
    cann.aclSetTensorFormat(desc, NC1HWC0)
    cann.aclSetTensorShape(desc, 5, int64s(stored.shape))
    return pointers([desc])


def test_a_compiled_identity_converts_between_its_descriptors(cann):
    image = integers(2, 19, 2, 3)
    identity = Compiled(cann, "Identity", [image], [nc1hwc0(image)])
    identity.output_descs = described(cann, image, nc1hwc0(image))
    np.testing.assert_array_equal(identity.compile().run()[0], nc1hwc0(image))
    assert conversions(cann)["layouts"] == 1
    identity.output_descs = described(cann, image, nc1hwc0(image[:, :16]))
    with fails("500002.*NC1HWC0 of"):
        identity.compile()


def test_the_compiler_converts_around_a_pool_that_is_given_nchw(cann):
    image = integers(1, 3, 2, 2)
    Compiled(cann, "MaxPoolV3", [image], [image], ksize=[1] * 4, strides=[1] * 4).compile().run()
    assert conversions(cann)["layouts"] == 2
