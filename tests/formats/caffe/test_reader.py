"""Files, weights and wiring."""

import warnings

import numpy as np
import pytest

import opsmith
from opsmith.formats.caffe.schema import SCHEMA
from opsmith.ir import registry
from tests.formats.caffe.models import Net, blob, check, load, load_with, single
from tests.formats.models import assert_matches, compiled, floats, normal

X, WEIGHT, BIAS = normal(1, 3, 4, 5), normal(2, 3, 1, 1), normal(2)
CONVOLVED = np.einsum("nchw,oc->nohw", X, WEIGHT[:, :, 0, 0]) + BIAS[:, None, None]
POINTWISE = "num_output: 2 kernel_size: 1"

OLD = """
name: "old"
input: "data"
input_dim: 1 input_dim: 3 input_dim: 4 input_dim: 5
layers { name: "conv" type: CONVOLUTION bottom: "data" top: "conv" blobs_lr: 1 weight_decay: 0 param: "w"
         convolution_param { num_output: 2 kernel_size: 1 weight_filler { type: "xavier" } } }
layers { name: "relu" type: RELU bottom: "conv" top: "conv" }
layers { name: "drop" type: DROPOUT bottom: "conv" top: "conv" }
layers { name: "flat" type: FLATTEN bottom: "conv" top: "flat" }
"""


def small(weight=WEIGHT):
    net = Net()
    net.ReLU(net.Convolution(net.input(X, "data"), POINTWISE, weight, BIAS, name="conv"), name="relu", tops=["conv"])
    return net


def run(graph, *inputs):
    return compiled(graph, "ref").run(dict(zip(graph.inputs, inputs, strict=True)))


def assert_gives(graph, x, /, **expected):
    actual = run(graph, x)
    assert list(actual) == list(expected)
    for name, y in expected.items():
        assert_matches(actual[name], y, 1e-5)


def old_message():
    """Its blobs have four axes whatever they hold, and one is of doubles."""
    net = SCHEMA.from_text("Net", OLD)
    net.layers[0].ClearField("skipped_")
    net.layers[0].convolution_param.ClearField("skipped_")
    net.layers[0].blobs.add(num=2, channels=3, height=1, width=1, data=WEIGHT.ravel().tolist())
    net.layers[0].blobs.add(num=1, channels=1, height=1, width=2, double_data=BIAS.tolist())
    return net


def test_old_layers_and_blobs(tmp_path):
    (tmp_path / "weights").write_bytes(old_message().SerializeToString())
    for graph in load(OLD, weights=tmp_path / "weights"), opsmith.load(tmp_path / "weights"):
        assert_gives(graph, X, flat=CONVOLVED.clip(0).reshape(1, -1))


def test_new_text_takes_old_weights(tmp_path):
    (tmp_path / "weights").write_bytes(old_message().SerializeToString())
    assert_gives(load(small().text(), weights=tmp_path / "weights"), X, conv=CONVOLVED.clip(0))


def test_raw_half_precision_weights():
    net = single("Bias", X, BIAS).message()
    net.layer[0].blobs[0].CopyFrom(SCHEMA.new("Blob", shape={"dim": [3]}, raw_data_type=2, raw_data=b"\0\x3c" * 3))
    assert_gives(load(net.SerializeToString()), X, bias1=X + 1)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_text_as_windows_saves_it(tmp_path, encoding):
    path = small().save(tmp_path)
    path.write_text("// it's {\n# für { alle\n" + small().text().replace("  ", "\t"), encoding, newline="\r\n")
    assert_gives(opsmith.load(path), X, conv=CONVOLVED.clip(0))


def test_a_blob_that_is_overwritten_keeps_each_content():
    net = Net()
    net.Power(net.input(X, "x"), "shift: 1", name="first", tops=["x"])
    net.Power("x", "scale: 2", name="early")
    net.AbsVal("x", name="second", tops=["x"])
    net.Eltwise("x", "early", name="y")
    check(net, abs(X + 1) + 2 * (X + 1))
    assert_gives(load(net, outputs=["x", "x@first"]), X, **{"x": abs(X + 1), "x@first": X + 1})


def test_cuts_and_shapes():
    net = small()
    net.layer("Mystery", "conv", name="odd")
    net.TanH("odd", name="y")
    assert_gives(load(net, outputs=["conv"]), X, conv=CONVOLVED.clip(0))
    assert_gives(load(net.text(), inputs={"odd": (None, 3, 4, 5)}), X, y=np.tanh(X))
    graph = load(small(), inputs={"data": ("n", None, 9, "w")})
    assert str(graph.outputs["conv"].type) == "float32[n, 2, 9, w]"
    with pytest.raises(opsmith.Error, match=r"no tensor 'cnov' .*'conv'"):
        load(net, outputs=["cnov"])


def training():
    net = Net()
    net.layer("Data", tops=["label", "data"], extra='include { phase: TRAIN } data_param { source: "a" }')
    net.Slice("label", tops=["class", "spare"])
    net.layer("Silence", "spare", tops=[])
    net.Convolution("data", POINTWISE, WEIGHT, BIAS, name="conv")
    net.Dropout("conv", tops=["conv"])
    net.Split("conv", name="conv_0_split", tops=["conv_0_split_0", "conv_0_split_1"])
    net.Power(net.layer("SoftmaxWithLoss", "conv_0_split_0", "class", extra="loss_weight: 2"), "scale: 2")
    net.Python("conv_0_split_0", "class", 'module: "mine" layer: "Focal"', extra="loss_weight: 1")
    net.layer("Accuracy", "conv_0_split_1", "class", extra="accuracy_param { top_k: 2 }")
    return net


def test_training_layers_are_dropped():
    for graph in load(training()), load(training().message().SerializeToString()):
        assert str(graph.inputs["data"].type) == "float32[data_0, 3, data_2, data_3]"
        assert_gives(graph, X, conv=CONVOLVED)


def test_the_test_phase_counts():
    net = Net()
    for phase, size in ("TRAIN", 9), ("TEST", 4):
        net.layer("Data", tops=["x"], extra=f"include {{ phase: {phase} }} transform_param {{ crop_size: {size} }}")
    net.Convolution("x", POINTWISE, WEIGHT, BIAS, name="y")
    net.lines.append('state { stage: "deploy" level: 1 }')
    rules = [
        "include { phase: TRAIN }",
        "exclude { phase: TEST }",
        'include { stage: "val" }',
        "include { min_level: 2 }",
    ]
    for rule in *rules, 'include { not_stage: "deploy" }', "include { max_level: 0 }":
        net.AbsVal("y", tops=["y"], extra=rule)
    net.Power("y", "shift: 1", tops=["y"], extra='include { phase: TRAIN } include { stage: "deploy" }')
    assert str(load(net).inputs["x"].type) == "float32[x_0, 3, 4, 4]"
    assert_gives(load(net), X[..., :4], y=CONVOLVED[..., :4] + 1)


def test_a_snapshot_of_training_keeps_its_layers_and_uses_the_stored_statistics():
    weights, extra = (floats(2, 2, 2), floats(8, 8, 8), floats(2)), "phase: TRAIN include { phase: TRAIN }"
    net = single("BatchNorm", X, "use_global_stats: false eps: 0", *weights, name="y", extra=extra)
    assert_gives(load(net.message().SerializeToString()), X, y=(X - 1) / 2)


@pytest.mark.parametrize(
    "source",
    [
        'type: "Input" input_param { shape { dim: [1, 3, 4, 5] } }',
        'type: "MemoryData" memory_data_param { batch_size: 1 channels: 3 height: 4 width: 5 }',
        'type: "DummyData" dummy_data_param { num: 1 channels: 3 height: 4 width: 5 }',
    ],
)
def test_layers_that_declare_inputs(source):
    graph = load(f'layer {{ top: "x" top: "unread" {source} }} layer {{ type: "TanH" bottom: "x" top: "y" }}')
    assert {name: x.shape for name, x in graph.inputs.items()} == {"x": X.shape}


def test_weights_are_shared_by_name_and_layers_of_one_name_take_turns():
    net = Net()
    first = net.Bias(net.input(X), floats(1, 1, 1), extra='param { name: "b" }')
    net.Bias(first, extra='param { name: "b" }')
    check(net, X + 2)
    message = SCHEMA.from_text("Net", text := single("Bias", X, tops=["x0"]).text())
    message.layer.append(message.layer[0])
    for layer, amount in zip(message.layer, (1, 10), strict=True):
        layer.blobs.append(blob(np.full(3, amount)))
    assert_gives(load_with(text + text[text.index("layer") :], message.SerializeToString()), X, x0=X + 11)


def test_changed_weights_are_never_answered_from_the_cache(tmp_path):
    for sign in 1, -1:
        path = small(sign * WEIGHT).save(tmp_path)
        expected = (sign * (CONVOLVED - BIAS[:, None, None]) + BIAS[:, None, None]).clip(0)
        for file in path, path.with_suffix(".caffemodel"):
            assert_matches(opsmith.compile(file, backends=["cpu"], threads=1)(X), expected, 1e-5)


def test_missing_weights(tmp_path):
    path = small().save(tmp_path)
    path.with_suffix(".caffemodel").rename(tmp_path / "iter_9.caffemodel")
    with pytest.raises(opsmith.Error, match=r"Convolution 'conv': it needs weights.*weights=.*'iter_9.caffemodel'"):
        opsmith.load(path)
    for weights, complaint in (tmp_path / "none", "none: there is no such file"), (tmp_path, "is not a file"):
        with pytest.raises(opsmith.Error, match=complaint):
            opsmith.load(path, weights=weights)


@pytest.mark.parametrize(
    ("weights", "complaint"),
    [
        (single("Bias", X, BIAS).message().SerializeToString(), "'conv': .* has no weights for it"),
        (small(normal(2, 5, 1, 1)).message().SerializeToString(), r"\[2, 5, 1, 1\], but it needs .* belong to this"),
        (small(normal(1, 2, 3, 1)).message().SerializeToString(), r"\[1, 2, 3, 1\], but it needs"),
        (small().message().SerializeToString()[:-9], "its weights, .*truncated"),
        (small().text().encode(), "the wrong way round"),
        (b"version https://git-lfs.github.com/spec/v1\n", "its weights, .*Git LFS pointer"),
        (b"\x89HDF\r\n\x1a\n\0", "HDF5 file; load it in Caffe"),
        (b"", "an empty file"),
    ],
    ids=range(8),
)
def test_wrong_weights(weights, complaint):
    with pytest.raises(opsmith.Error, match=complaint):
        load_with(small().text(), weights)


def huge_blob():
    net = small().message()
    net.layer[0].blobs[0].shape.dim[:] = [2**40, 2**40]
    return net.SerializeToString()


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ('net: "train.prototxt"\nbase_lr: 0.01', "solver file"),
        (SCHEMA.new("Blob", num=1, channels=1, height=1, width=2, data=[1, 2]).SerializeToString(), "binaryproto"),
        (blob(normal(3, 99, 99)).SerializeToString(), "binaryproto"),
        (b"\x08\x07\x12\x0ca.caffemodel", "solverstate"),
        ('input: "x"\nlayer {\n  type: "ReLU"\n  bottom x', 'line 4: Expected ":"'),
        ('input: "x" input_dim: 1 input_dim: 2', "four input_dim"),
        ('input: "x" layer { type: "ReLU" bottom: "x" top: "y" }', "input 'x': the file gives it no shape"),
        ('layer { name: "a" type: "ReLU" bottom: "x" top: "y" }', "ReLU 'a' needs the tensor 'x'"),
        ('layer { type: "ReLU" bottom: "x" top: "x" } layer { type: "ReLU" bottom: "x" top: "y" }', "on itself"),
        ('layer { type: "Input" top: "x" }', "no outputs"),
        ("layer {} layers {}", "only one kind"),
        ('layers { layer { name: "a" } }', "upgrade_net_proto"),
        ("layer {} lyaer {}", "no field 'lyaer'"),
        (single("ReLU", X).text().replace("dim: 3", "dim: 999999999999"), "too large"),
        (huge_blob(), "that hold 6 numbers"),
        (single("Permute", X).text().replace("bottom:", "order: 1 bottom:"), "'order' lies outside the block"),
    ],
    ids=range(16),
)
def test_bad_files(content, complaint):
    with pytest.raises(opsmith.Error, match=complaint):
        load(content)


def test_the_limit_on_nodes():
    with pytest.raises(opsmith.Error, match="nodes=1"):
        load(small(), limits=opsmith.Limits(nodes=1))


def test_all_that_is_unknown_is_listed_at_once():
    net = Net()
    x = net.layer("Mystery", net.input(X), name="a")
    x = net.Pooling(x, "kernel_size: 2 torch_pooling: true engine: MKL2017", name="b")
    net.ReLU(x, name="c", extra="quantization_param { bits: 8 } convolution_param { pad: 1 }")
    with pytest.raises(opsmith.Error) as caught:
        load(net)
    assert str(caught.value).splitlines()[1:4] == [
        "  Mystery: 'a'",
        "  Pooling with attribute 'torch_pooling': 'b'",
        "  ReLU with attribute 'quantization_param': 'c'",
    ]


@pytest.mark.parametrize(("field", "number"), [(b"\xa2\x09\x02\x08\x01", 148), (b"\xb2\x0a\x02\x08\x01", 166)])
def test_a_forks_own_field_number_is_refused(field, number):
    net = single("Permute", X).message()
    net.layer[0].MergeFromString(field)
    with pytest.raises(opsmith.Error, match=f"field {number}, which only the .prototxt"):
        load(net.SerializeToString())


@pytest.mark.parametrize(("mode", "rounded"), [("CEIL", 3), ("FLOOR", 2)])
def test_rounding_that_forks_store_the_other_way_is_warned_of_where_it_matters(mode, rounded):
    net = single("Pooling", X, f"kernel_size: 2 stride: 2 round_mode: {mode}", name="y")
    alone = net.message().SerializeToString()
    with pytest.warns(UserWarning, match="the pooling of 'y' may have the wrong size"):
        graph = load(alone)
    assert graph.outputs["y"].shape == (1, 3, 2, rounded)
    assert not graph.is_self_contained
    with pytest.warns(UserWarning, match="ceil_mode"):
        load(alone, inputs={"x0": (1, 3, 4, "width")})
    with warnings.catch_warnings(action="error"):
        load(net)
        load(alone, inputs={"x0": (1, 3, 4, 6)})
        load(single("Pooling", X, "kernel_size: 2 stride: 2").message().SerializeToString())
        steps_by_one = single("Pooling", X, f"kernel_size: 2 round_mode: {mode}").message().SerializeToString()
        load(steps_by_one, inputs={"x0": (1, 3, 4, "width")})


def test_a_users_layer_gets_its_parameters_and_weights(monkeypatch):
    def translation(node):
        assert [node.attribute(name) for name in ("mode", "sizes", "on", "text")] == ["FAST", (1, 2), True, "a b"]
        return node.input(0) * node.attribute("gain") + node.input(1)

    monkeypatch.setitem(registry.translations.maps[0], ("caffe", "Gain"), translation)
    extra = 'gain_param { gain: 2.5 # why: not\n mode: FAST sizes: 1 sizes: 2 on: true text: "a b" filler { std: 1 } }'
    assert_gives(load(single("Gain", X, floats(1), name="y", extra=extra)), X, y=2.5 * X + 1)
