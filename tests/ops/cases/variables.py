"""Variables, scatters and optimizers. Each case assigns first, since it runs twice in one model."""

import numpy as np
import tensorflow as tf
from kit import f32, graph, i32, i64, op, refused, strings
from tensorflow.python.framework import op_def_registry

raw = tf.raw_ops


def after(*ops):
    return tf.control_dependencies(tf.nest.flatten(ops))


def resource(value, name="v"):
    handle = raw.VarHandleOp(dtype=value.dtype, shape=None, shared_name=name)
    with after(raw.AssignVariableOp(resource=handle, value=value)):
        return tf.identity(handle)


def reference(value):
    variable = raw.VariableV2(dtype=value.dtype, shape=value.shape)
    return raw.Assign(ref=variable, value=value, validate_shape=False)


def update(op_name, *operands, variables=1, **attributes):
    """A case of one op whose first operands are variables. It gives the op's values, and then theirs."""
    definition = op_def_registry.get(op_name)
    is_reference = definition.input_arg[0].is_ref

    def build(*inputs):
        starts = inputs[:variables]
        held = [reference(x) if is_reference else resource(x, f"v{at}") for at, x in enumerate(starts)]
        names = [argument.name for argument in definition.input_arg]
        done = getattr(raw, op_name)(
            **dict(zip(names, [*held, *inputs[variables:]], strict=True)), **attributes
        )
        with after(done):
            values = [
                raw.DeepCopy(x=v) if is_reference else raw.ReadVariableOp(resource=v, dtype=x.dtype)
                for v, x in zip(held, starts, strict=True)
            ]
        return [raw.DeepCopy(x=done), *values] if isinstance(done, tf.Tensor) else values

    return graph(op_name, build, *operands)


def late_reader(x):
    """An identity of a reference sees what is written after it."""
    variable = reference(x)
    snapshot = tf.identity(variable)
    with after(snapshot):
        twice = raw.AssignAdd(ref=raw.AssignAdd(ref=variable, value=x), value=x)
    with after(twice):
        return snapshot + 1


def early_read(x):
    handle = resource(x)
    before = raw.ReadVariableOp(resource=handle, dtype=x.dtype)
    with after(before):
        scatter = raw.ResourceScatterUpdate(resource=handle, indices=[0], updates=-x[:1])
    with after(scatter):
        return tf.identity(before), raw.ReadVariableOp(resource=handle, dtype=x.dtype), tf.identity(x)


def lifetime(x):
    handle = resource(x)
    before = raw.VarIsInitializedOp(resource=handle)
    with after(before, raw.DisableCopyOnRead(resource=handle)):
        destroyed = raw.DestroyResourceOp(resource=handle)
    with after(destroyed):
        never = raw.IsVariableInitialized(ref=raw.VariableV2(dtype=tf.float32, shape=[]))
        return before, raw.VarIsInitializedOp(resource=handle), never


def temporary(x):
    variable = raw.Assign(ref=raw.TemporaryVariable(shape=x.shape, dtype=x.dtype, var_name="t"), value=x)
    return raw.DestroyTemporaryVariable(ref=raw.AssignAdd(ref=variable, value=x), var_name="t")


def anonymous(x, y):
    handles = [resource(value, "cd2c89b7-88b7-44c8-ad83-06c2a9158347") for value in (x, y)]
    with after(handles):
        return [raw.ReadVariableOp(resource=handle, dtype=x.dtype) for handle in handles]


def through_flow(x, flag, trips):
    """Writes in a loop, through a handle that a branch chooses."""
    first, second = resource(x, "first"), resource(-x, "second")
    chosen = tf.gather(tf.stack([first, second]), tf.cond(flag, lambda: 0, lambda: 1))

    def step(trip):
        with after(raw.AssignAddVariableOp(resource=chosen, value=x)):
            return trip + 1

    with after(tf.while_loop(lambda trip: trip < trips, step, [0])):
        return [raw.ReadVariableOp(resource=handle, dtype=x.dtype) for handle in (first, second)]


def assignments(draw):
    x = draw(3, 4)
    for function in (late_reader, early_read, lifetime, temporary):
        yield graph(function.__name__, function, x)
    yield graph("anonymous", anonymous, x, draw(2))
    for flag in (True, False):
        yield graph("through_flow", through_flow, x, flag, i32(3))
    for name in ("Assign", "AssignVariableOp"):
        yield update(name, x, draw(5), validate_shape=False)
        yield update(name, draw(2, dtype=object), draw(2, dtype=object), validate_shape=True)
        yield refused(update(name, x, draw(5), validate_shape=True))
    for name in ("AssignAdd", "AssignSub", "AssignAddVariableOp", "AssignSubVariableOp"):
        yield update(name, x, draw(3, 4))
        yield update(name, i64(5), i64(2))
        yield refused(update(name, x, draw(4)))
    yield update("VariableShape", x, out_type=tf.int64)
    yield update("ResourceGather", x, i64([[1], [3], [0]]), dtype=tf.float32, batch_dims=1)
    yield update("ResourceGatherNd", x, i32([[2, 1]]), dtype=tf.float32)
    yield refused(update("ResourceGather", x, i32([3]), dtype=tf.float32))
    yield refused(update("ResourceGatherNd", x, i32([[0, 4]]), dtype=tf.float32))
    for name, typed in (("CountUpTo", {}), ("ResourceCountUpTo", {"T": tf.int64})):
        yield update(name, i64(2), limit=3, **typed)
        yield refused(update(name, i64(3), limit=3, **typed))
        yield refused(update(name, i64([0, 0]), limit=3, **typed))
    unset = lambda: raw.VarHandleOp(dtype=tf.float32, shape=[], shared_name="unset")
    yield refused(graph("unset", lambda: raw.ReadVariableOp(resource=unset(), dtype=tf.float32)))
    yield refused(graph("unset", lambda: raw.VariableV2(dtype=tf.float32, shape=[]) + 1))
    yield update("RngReadAndSkip", i64([-300, 5, 9]), i32(1), np.uint64(2))
    yield update("RngSkip", i64([1, 2, 3]), i64(3), i64(7))
    for algorithm in (0, 2):
        yield refused(update("RngReadAndSkip", i64([1, 2, 3]), i32(algorithm), np.uint64(2)))


def scatters(draw):
    x = draw(4, 3)
    for how in ("Update", "Add", "Sub", "Mul", "Div", "Min", "Max"):
        for name in (f"Scatter{how}", f"ResourceScatter{how}"):
            yield update(name, x, i32([[3], [0], [3]]), draw(3, 1, 3))
            yield update(name, draw(4, 2, dtype=np.int32), i64([1, 2]), i32(-3))
            yield refused(update(name, x, i32([4]), draw(1, 3)))
        yield refused(update(f"Scatter{how}", x, i32([1]), draw(1, 2)))
    yield update("ResourceScatterUpdate", draw(3, dtype=object), i32(1), strings(b"new"))
    yield update("ResourceScatterAdd", x, i32([]), draw(0, 3))
    yield refused(update("ResourceScatterDiv", i32([4, 5]), i32([0]), i32([0])))
    for how in ("Update", "Add", "Sub", "Min", "Max"):
        for name in (f"ScatterNd{how}", f"ResourceScatterNd{how}"):
            yield update(name, x, i64([[3, 1], [0, 2]]), draw(2))
            yield refused(update(name, x, i32([[-1]]), draw(1, 3)))
        yield update(f"ScatterNd{how}", x, i32([[2], [0]]), draw(2, 3))
        name = f"TensorScatter{how}"
        yield op(name, tensor=x, indices=i32([[[1]], [[1]]]), updates=draw(2, 1, 3))
        yield op(
            name, tensor=draw(4, dtype=np.float16), indices=i64([[2]]), updates=draw(1, dtype=np.float16)
        )
        yield refused(op(name, tensor=x, indices=i32([[1, 3]]), updates=draw(1)))
        yield refused(op(name, tensor=x, indices=i32([[1]]), updates=draw(1, 2)))
        yield refused(op(name, tensor=x, indices=i32([1]), updates=draw(1, 3)))
    yield op("TensorScatterUpdate", tensor=draw(3, dtype=object), indices=i32([[2]]), updates=strings([b"a"]))
    yield op("ScatterNdNonAliasingAdd", input=x, indices=i32([[1], [1]]), updates=draw(2, 3))
    for dtype in (np.float32, np.uint8, np.complex64, bool, object):
        yield op(
            "ScatterNd", indices=i32([[1], [2], [1]]), updates=draw(3, 2, dtype=dtype), shape=i32([3, 2])
        )
    yield op("ScatterNd", indices=draw(0, 1, dtype=np.int32), updates=draw(0, 2), shape=i32([0, 2]))
    outside = {"indices": i32([[5], [0]]), "updates": draw(2), "shape": i32([2])}
    yield op("ScatterNd", **outside, bad_indices_policy="IGNORE")
    yield refused(op("ScatterNd", **outside))
    yield refused(op("ScatterNd", **outside, bad_indices_policy="SKIP"))
    yield refused(op("ScatterNd", **outside | {"shape": i32([-2])}))
    yield refused(op("ScatterNd", indices=i32([[0, 0]]), updates=draw(1), shape=i32([2])))

    backwards = (i32([3, 0]), i32([0, 0]), i32([-2, 1]))
    for name in ("StridedSliceAssign", "ResourceStridedSliceAssign"):
        yield update(name, x, *backwards, draw(2, 3), end_mask=2)
        yield update(name, x, *backwards, draw(), shrink_axis_mask=2)
        yield refused(update(name, x, *backwards, draw(2, 2), end_mask=2))
        yield refused(update(name, x, i32([0]), i32([1]), i32([0]), draw(1, 3)))
    bounds = dict(zip(("begin", "end", "strides"), backwards, strict=True))
    yield op("TensorStridedSliceUpdate", input=x, **bounds, value=draw(3), end_mask=2)
    words = {"input": draw(4, dtype=object), "value": strings([[b"a"], [b""]])}
    yield op("TensorStridedSliceUpdate", **words, **bounds, new_axis_mask=2)


OPTIMIZERS = sorted(
    name.removeprefix("ResourceApply") for name in dir(raw) if name.startswith("ResourceApply")
)


def step(draw, name, odd=None, **attributes):
    """An optimizer's step on drawn operands, but for those in `odd`."""
    arguments = op_def_registry.get(name).input_arg
    held = [argument.name for argument in arguments if argument.is_ref or argument.type == tf.resource]
    fixed = {
        "var": draw(3, 2),
        "ms": draw.uniform(2, 3, 3, 2),
        "indices": i32([2, 0]),
        "global_step": i64(3),
        "lr_power": f32(-0.4),
    }
    fixed |= dict.fromkeys(("grad", "delta"), draw(2 if "Sparse" in name else 3, 2)) | (odd or {})
    usual = lambda argument: draw.uniform(0.1, 0.9, *((3, 2) if argument in held else ()))
    operands = [fixed.get(argument.name, usual(argument.name)) for argument in arguments]
    return update(name, *operands, variables=len(held), **attributes)


def optimizers(draw):
    for kind in OPTIMIZERS:
        names = [f"{form}Apply{kind}" for form in ("", "Resource", "Sparse", "ResourceSparse")]
        for name in filter(op_def_registry.get, names):
            yield step(draw, name)
        name = f"ResourceApply{kind}"
        for flag in op_def_registry.get(name).attr:
            if flag.type == "bool" and flag.name != "use_locking":
                yield step(draw, name, **{flag.name: not flag.default_value.b})
        yield refused(step(draw, name, {"var": draw(3, 1)}))
    yield refused(step(draw, "ApplyAdam", {"lr": draw(2)}))
    yield refused(step(draw, "SparseApplyAdagrad", {"indices": i32([3, 0])}))
    yield step(draw, "ResourceApplyProximalAdagrad", {"l1": f32(0)})


def cases(draw):
    for group in (assignments, scatters, optimizers):
        yield from group(draw)
