//! Ops that read and write files and checkpoints, within the folders that the model is allowed.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use formats::Files;
use ir::Value;
use runtime::{Frame, Kernel, Resources};
use tensor::{DType, PartialShape, Result, Tensor, element_count, ensure, error};

use crate::framework::operand::{integer, require_rank};
use crate::{Bind, Builder, Composite, Dim, Extent, Fact, Primitive, Values};

/// What the model may read and write. Unless [`allow`] came first, that is nothing.
pub(crate) fn files(resources: &Resources) -> Arc<Files> {
    resources.get_or_create("", Files::default)
}

/// Gives the kernels that are bound with `resources` their files.
pub fn allow(resources: &Resources, files: Files) {
    resources.get_or_create("", || files);
}

/// Whether an op with these attributes may touch files, so that only our own kernel can hold it to what is allowed.
pub fn touches_files(name: &str, attributes: &ir::Attributes) -> bool {
    let text = |key| attributes.get(key).and_then(ir::Attribute::as_str);
    OPS.iter().any(|op| op.name == name)
        || name.starts_with("tf.InitializeTableFromTextFile")
        || text("output_stream").is_some_and(|stream| stream.starts_with("file://"))
        || text("descriptor_source").is_some_and(|source| {
            !source.starts_with("bytes://") && source != "local://" && !source.is_empty()
        })
}

fn text(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|_| error!(InvalidArgument, "\"{}\" is not UTF-8", bytes.escape_ascii()))
}

fn texts(tensor: &Tensor) -> Result<Vec<&str>> {
    tensor.strings()?.map(text).collect()
}

pub(super) fn path(tensor: &Tensor) -> Result<&Path> {
    ensure!(tensor.len() == 1, "expected one path, got shape {:?}", tensor.shape());
    let path = text(tensor.indexed_strings()?.get(0))?;
    ensure!(!path.is_empty(), "the path is empty");
    Ok(Path::new(path))
}

fn scalar<'f>(frame: &'f Frame, index: usize) -> Result<&'f Tensor> {
    require_rank(frame.input(index), 0, "each operand")
}

/// The frame's inputs 1 and 2, which must each have `count` strings.
fn names_and_slices<'f>(frame: &'f Frame, count: usize) -> Result<[&'f Tensor; 2]> {
    let [names, slices] = [1, 2].map(|index| frame.input(index));
    ensure!(
        names.shape() == [count] && slices.shape() == [count],
        "{count} tensors need as many names and slices, got shapes {:?} and {:?}",
        names.shape(),
        slices.shape()
    );
    Ok([names, slices])
}

/// Implements primitives that are given the model's files, and whose results have a fixed rank if any.
macro_rules! file_kernels {
    ($($name:ident, $rank:expr, |$op:pat_param, $files:pat_param, $frame:ident| $body:expr;)*) => {$(
        impl Primitive for $name {
            fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
                results.first_mut()?.set_rank($rank?)
            }

            fn bind(self, cx: &Bind) -> Result<Kernel> {
                let ($op, $files) = (self, files(cx.resources));
                Ok(Kernel::new(move |$frame| $body))
            }
        }
    )*};
}

op! {
    primitive tf.ReadFile(filename: string) -> (contents: string);
    effects: Read;
}

op! {
    primitive tf.WriteFile(filename: string, contents: string) -> ();
    effects: Write;
}

op! {
    primitive tf.MatchingFiles(pattern: string) -> (filenames: string);
    effects: Read;
}

op! {
    primitive tf.ShardedFilename(basename: string, shard: int32, num_shards: int32) -> (filename: string);
}

op! {
    primitive tf.ShardedFilespec(basename: string, num_shards: int32) -> (filename: string);
}

op! {
    primitive tf.SaveV2(prefix: string, tensor_names: string, shape_and_slices: string, tensors: [dtypes])
        -> ();
    effects: Write;
}

op! {
    primitive tf.MergeV2Checkpoints(checkpoint_prefixes: string, destination_prefix: string) -> ();
    attrs { delete_old_dirs: bool = true, allow_missing_files: bool = false }
    effects: Write;
}

op! {
    /// One of the `count` results of a `RestoreV2`, so that those that nothing uses are not read.
    primitive ff.RestoreTensor(prefix: string, tensor_names: string, shape_and_slices: string)
        -> (tensor: dtype);
    attrs { dtype: DType, index: usize, count: usize }
    effects: Read;
}

file_kernels! {
    ReadFile, Some(0), |_, files, frame| {
        let contents = files.read(path(scalar(frame, 0)?)?)?;
        frame.finish(Tensor::from_strings(&[], [contents])?)
    };
    WriteFile, None, |_, files, frame| {
        files.write(path(scalar(frame, 0)?)?, scalar(frame, 1)?.indexed_strings()?.get(0))
    };
    MatchingFiles, Some(1), |_, files, frame| {
        let patterns = frame.input(0);
        ensure!(patterns.rank() <= 1, "the patterns must have rank 0 or 1, got shape {:?}", patterns.shape());
        let found = texts(patterns)?.into_iter().map(|pattern| files.matching(pattern));
        let mut found = found.collect::<Result<Vec<_>>>()?.concat();
        found.sort_unstable();
        frame.finish(Tensor::from_strings(&[found.len()], found)?)
    };
    ShardedFilename, Some(0), |_, _, frame| {
        let suffix = format!("-{:05}-of-{:05}", integer(scalar(frame, 1)?)?, integer(scalar(frame, 2)?)?);
        frame.finish(suffixed(frame, &suffix)?)
    };
    ShardedFilespec, Some(0), |_, _, frame| {
        frame.finish(suffixed(frame, &format!("-?????-of-{:05}", integer(scalar(frame, 1)?)?))?)
    };
    SaveV2, None, |_, files, frame| {
        let tensors = frame.inputs(3..frame.input_count());
        let [names, slices] = names_and_slices(frame, tensors.len())?;
        let entries = texts(names)?.into_iter().zip(texts(slices)?).zip(tensors);
        let entries = Vec::from_iter(entries.map(|((name, slice), tensor)| (name, slice, tensor)));
        files.save(path(frame.input(0))?, &entries)
    };
    MergeV2Checkpoints, None, |op, files, frame| {
        let parts = texts(require_rank(frame.input(0), 1, "checkpoint_prefixes")?)?;
        files.merge(&parts, path(scalar(frame, 1)?)?, op.allow_missing_files, op.delete_old_dirs)
    };
    RestoreTensor, None, |op, files, frame| {
        let [names, slices] = names_and_slices(frame, op.count)?;
        let (name, slice) = (names.indexed_strings()?.get(op.index), slices.indexed_strings()?.get(op.index));
        let checkpoint = files.checkpoint(path(frame.input(0))?)?;
        frame.finish(checkpoint.read_as(text(name)?, text(slice)?, op.dtype)?)
    };
}

fn suffixed(frame: &Frame, suffix: &str) -> Result<Tensor> {
    Tensor::from_strings(&[], [[scalar(frame, 0)?.indexed_strings()?.get(0), suffix.as_bytes()].concat()])
}

op! {
    composite tf.RestoreV2(prefix: string, tensor_names: string, shape_and_slices: string)
        -> (tensors: [dtypes]);
    attrs { dtypes: Vec<DType> }
    effects: Read;
}

impl Composite for RestoreV2 {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        let count = self.dtypes.len();
        let restore = |(index, &dtype)| b.op(RestoreTensor { dtype, index, count }, operands);
        self.dtypes.iter().enumerate().map(restore).collect()
    }
}

op! {
    /// A constant whose bytes are the start of a file, which is read when it is first needed.
    primitive tf.ImmutableConst() -> (tensor: dtype);
    attrs { dtype: DType, shape: PartialShape, memory_region_name: String }
    effects: Read;
}

impl Primitive for ImmutableConst {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(self.shape.to_shape()?.into_iter().map(Dim::of))
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let (Self { dtype, shape, memory_region_name: path }, files) = (self, files(cx.resources));
        ensure!(!dtype.holds_objects(), "a file cannot hold a {dtype}");
        ensure!(dtype != DType::String, Unimplemented, "a file of strings is not supported");
        let shape = shape.to_shape().ok_or_else(|| error!(InvalidArgument, "shape {shape} is not known"))?;
        let (size, constant) = (element_count(&shape)?.saturating_mul(dtype.size()), OnceLock::new());
        Ok(Kernel::new(move |frame| {
            if let Some(constant) = constant.get() {
                return frame.finish(Tensor::clone(constant));
            }
            let bytes = files.read(Path::new(&path))?;
            ensure!(size <= bytes.len(), Internal, "{path}: expected {size} bytes, got {}", bytes.len());
            let tensor = Tensor::from_bytes(dtype, &shape, &bytes[..size])?;
            frame.finish(constant.get_or_init(|| tensor).clone())
        }))
    }
}

family! {
    ReadFile, WriteFile, MatchingFiles, ShardedFilename, ShardedFilespec, SaveV2, MergeV2Checkpoints,
    RestoreTensor, RestoreV2, ImmutableConst,
}
