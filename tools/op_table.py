"""Prints docs/ops.md from the declarations and TensorFlow's registry: `python tools/op_table.py BINARY`."""

import re
import subprocess
import sys
import textwrap

import tensorflow as tf
from tensorflow.python.framework import kernels, op_def_registry

# Each op that is not supported goes under the first family whose pattern it matches whole.
OUT_OF_SCOPE = [
    (
        "input pipelines",
        "They feed training. A served model gets its inputs from the request.",
        (
            r".*(Dataset|Iterator|Reader|Queue|Barrier|Stage|Unstage|StatsAggregator|ThreadPool|Dummy).*"
            r"|(Ordered)?Map(Clear|Peek|Size|IncompleteSize|Defun)|.*(MemoryCache|SeedGenerator)|RecordInput"
            r"|(C|Unc)ompressElement|ComputeBatchSize|GetElementAtIndex|GetOptions|WindowOp|Skipgram"
        ),
    ),
    (
        "other devices and machines",
        "A model runs in one process, on the CPU.",
        (
            r".*(TPU|Xla|Collective|Rpc|Nccl|DTensor|Relayout|Mesh|Infeed|Outfeed).*|Send|Recv|RemoteCall|Copy(Host)?"
            r"|SyncDevice|CheckPinned|DistributedSave|HostConst|.*SessionHandle.*|.*SessionTensor"
        ),
    ),
    (
        "summaries and debugging",
        "They write logs for TensorBoard and tfdbg, and no answer depends on them.",
        (
            r".*Summary.*|Debug.*|ImportEvent|DumpTensor|Abort|Timestamp|Fact|FileSystemSetConfiguration"
            r"|CalibrationStatisticsSaver|CustomAggregator"
        ),
    ),
    ("Python callbacks", "They call into the process that built the graph.", r".*PyFunc.*"),
    (
        "training alone",
        "Fine-tuning has the common gradients and optimizers; these serve large-scale or special training.",
        (
            r".*(Grad|Backprop|Accumulator|Apply|CandidateSampler|Sdca|TensorsMap|DistortedBoundingBox).*"
            r"|ComputeAccidentalHits|NegTrain|KMC2.*|Kmeans.*|.*Remap.*|CTCLoss|.*MutexLock|MutexV2|RandomCrop"
            r"|Fractional.*|StochasticCastToInt|RandomIndexShuffle"
        ),
    ),
    (
        "oneDNN's quantized fusions",
        "Only graphs that Intel's tools have rewritten hold them.",
        r"Quantized(Conv2D|DepthwiseConv2D|MatMul)\w*|Requantiz\w*PerChannel",
    ),
    (
        "older forms",
        "TensorFlow has long written newer ops in their place, and those are supported.",
        r"Save(Slices)?|Restore(Slice)?|Stack(Close|Pop|Push)?|TensorArrayConcatV2|Batch|Unbatch|RefSelect|For",
    ),
    (
        "CSR matrices",
        "Only `tf.linalg.sparse`, which is not public, writes them.",
        r".*CSR.*|SparseMatrix\w*",
    ),
    (
        "Sobol sequences",
        "They need Joe and Kuo's table for 21,200 dimensions, which no rule gives and no maintained crate has.",
        r"SobolSample",
    ),
    ("other encodings", "It needs a JPEG XL decoder. Send a JPEG, PNG or WebP.", r"DecodeJxl"),
]


def cpu_ops() -> set[str]:
    """The ops of `tf.raw_ops` that have a CPU kernel, which leaves out internal and test ops."""
    registered = kernels.get_all_registered_kernels().kernel
    return {k.op for k in registered if k.device_type in ("CPU", "DEFAULT") and hasattr(tf.raw_ops, k.op)}


def is_removed(name: str) -> bool:
    return bool(op_def_registry.get(name).HasField("deprecation"))


def section(title: str, reason: str, names: set[str]) -> str:
    listing = textwrap.fill(", ".join(sorted(names)), 120)
    return f"## {title} ({len(names)})\n\n{reason}\n\n{listing}\n" if names else ""


def main() -> None:
    declared = set(
        subprocess.run([sys.argv[1], "ops"], check=True, capture_output=True, text=True).stdout.split()
    )
    rest = cpu_ops() - declared
    rows = [
        (
            "Supported",
            "[models.md](models.md) lists the few types and attributes that are refused.",
            cpu_ops() & declared,
        ),
        (
            "Also supported",
            "From tensorflow-text, from optimized graphs, or without a CPU kernel.",
            declared - cpu_ops(),
        ),
    ]
    for family, reason, pattern in OUT_OF_SCOPE:
        names = {name for name in rest if re.fullmatch(pattern, name)}
        rows.append((f"Out of scope: {family}", reason, names))
        rest -= names
    removed = set(filter(is_removed, rest))
    rows.append(("Out of scope: deprecated", "TensorFlow itself refuses them in new graphs.", removed))
    rows.append(("Missing", "Rare ops that a request could need. Such a model is refused.", rest - removed))

    print(
        f"# Ops\n\nEvery op that has a CPU kernel in TensorFlow {tf.__version__}. `tools/op_table.py` writes this page."
    )
    print("`ferroflow show MODEL` names the ops of one model that are not supported.\n")
    print("| Ops | Count |\n|---|---:|")
    print("".join(f"| {title} | {len(names)} |\n" for title, _, names in rows if names))
    print("\n".join(filter(None, (section(*row) for row in rows))), end="")


if __name__ == "__main__":
    main()
