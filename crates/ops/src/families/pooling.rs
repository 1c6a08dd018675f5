//! The largest or the mean element of each window.

use ir::Value;
use kernels::pooling::{self, Pooling};
use runtime::Kernel;
use tensor::{DType, Result, ensure};

use super::sliding::{Sliding, Spelled, channels_of};
use crate::{Bind, Builder, Dims, Extent, Fact, Primitive};

op! {
    primitive ff.Pool(x: T) -> (result: T);
    attrs { sliding: Sliding, kernel: Vec<usize>, average: bool }
}

impl Pool {
    fn shape<D: Extent>(&self, x: &[D]) -> Result<Dims<D>> {
        let kernel: Dims<D> = self.kernel.iter().map(|&size| D::of(size)).collect();
        self.sliding.result_shape(x, &kernel, channels_of(x)?)
    }
}

impl Primitive for Pool {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(self.sliding.rank());
        results[0].set_shape(self.shape(operands[0].dims()?).ok()?)
    }

    fn bind(self, &Bind { isa, operand_types, .. }: &Bind) -> Result<Kernel> {
        ensure!(
            operand_types[0] == DType::F32,
            Unimplemented,
            "pooling of {} is not supported",
            operand_types[0]
        );
        let kind = if self.average { Pooling::Average } else { Pooling::Max };
        Ok(Kernel::new(move |frame| {
            let x = frame.input(0);
            let mut out = frame.allocate(DType::F32, &self.shape(x.shape())?)?;
            let window = self.sliding.window(x.shape(), &self.kernel)?;
            pooling::pool(
                isa,
                frame.threads,
                kind,
                &window,
                channels_of(x.shape())?,
                x.values()?,
                out.values_mut()?,
            );
            frame.finish(out)
        }))
    }
}

macro_rules! poolings {
    ($($name:ident($input:ident): $format:literal, average = $average:literal;)*) => {formulas! {$(
        $name($input: T) -> (output: T)
            attrs {
                ksize: Vec<usize>,
                strides: Vec<usize>,
                padding: String,
                explicit_paddings: Vec<usize> = Vec::new(),
                data_format: String = $format.into(),
            } = |op, b| {
            let $name { ksize, strides, padding, explicit_paddings, data_format } = op;
            pool(b, &Spelled { data_format, strides, dilations: None, padding, explicit_paddings }, $input, ksize, $average)
        };
    )*}};
}

poolings! {
    MaxPool(input): "NHWC", average = false;
    MaxPool3D(input): "NDHWC", average = false;
    AvgPool(value): "NHWC", average = true;
    AvgPool3D(input): "NDHWC", average = true;
}

fn pool(b: &mut Builder, spelled: &Spelled, x: Value, ksize: &[usize], average: bool) -> Result<Value> {
    let op = Pool { sliding: spelled.sliding()?, kernel: spelled.spatial("ksize", ksize, 1)?, average };
    spelled.channels_last(b, x, |b, x| b.widened(&[x], |b, x| b.op(op, x)))
}

family!(Pool, MaxPool, MaxPool3D, AvgPool, AvgPool3D);
