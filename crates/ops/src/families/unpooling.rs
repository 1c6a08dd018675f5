//! The gradients of pooling.

use std::ops::Range;

use ir::Value;
use kernels::window::Window;
use runtime::{Frame, Kernel};
use tensor::{DType, Result, Tensor, bail, ensure};

use super::number::Real;
use super::pooling::{first_maxima, geometry, pooled_shape};
use super::sliding::{
    Sliding, Spelled, channels_of, for_each_tap, require_gradient_shape, with_channels_last,
};
use super::wide::{accumulate, dispatch_wide, in_wide_type};
use crate::framework::operand::{self, require_rank, sizes};
use crate::{Bind, Builder, Extent, Fact, Primitive};

/// Gives each thread whole images of zeros to add to, with their output pixels and their offset.
fn for_each_image<T: Real>(
    frame: &Frame,
    window: &Window,
    shape: &[usize],
    add: impl Fn(Range<usize>, usize, &mut [T]) + Sync,
) -> Result<Tensor> {
    let mut out = frame.allocate(T::DTYPE, shape)?;
    let (len, image, pixels) = (out.len(), usize::product(&shape[1..]), usize::product(&window.output));
    if len > 0 {
        frame.threads.for_each_chunk(out.values_mut()?, image, 2 * len, |first, images| {
            images.fill(T::zero());
            add(first / image * pixels..(first + images.len()) / image * pixels, first, images);
        });
    }
    Ok(out)
}

op! {
    primitive ff.MaxPoolBack(x: T, maxima: T, gradient: T) -> (result: T);
    attrs { sliding: Sliding, kernel: Vec<usize> }
}

impl MaxPoolBack {
    pub(super) fn new(spelled: &Spelled, ksize: &[usize]) -> Result<Self> {
        geometry(spelled, ksize).map(|(sliding, kernel)| Self { sliding, kernel })
    }

    pub(super) fn run(&self, frame: &Frame) -> Result<Tensor> {
        let (x, maxima) = (frame.input(0), frame.input(1).shape());
        let pooled = pooled_shape(&self.sliding, &self.kernel, x.shape())?;
        ensure!(maxima == &pooled[..], "orig_output must have shape {pooled:?}, got {maxima:?}");
        require_gradient_shape(frame.input(2).shape(), &pooled)?;
        let window = self.sliding.window(x.shape(), &self.kernel)?;
        match x.dtype() {
            DType::F32 if self.kernel.len() == 3 => to_all_maxima(frame, &window),
            dtype => dispatch_wide!(dtype, T => to_first_maximum::<T>(frame, &window)),
        }
    }
}

fn to_first_maximum<T: Real>(frame: &Frame, window: &Window) -> Result<Tensor> {
    let (shape, x, gradient) =
        (frame.input(0).shape(), frame.input(0).values::<T>()?, frame.input(2).values::<T>()?);
    let channels = channels_of(shape)?;
    for_each_image::<T>(frame, window, shape, |pixels, first, out| {
        let (mut best, mut indices) = (x[..channels].to_vec(), vec![0; channels]);
        for pixel in pixels {
            first_maxima(window, x, pixel, &mut best, &mut indices);
            for (&index, &term) in
                indices.iter().zip(&gradient[pixel * channels..]).filter(|pair| *pair.0 >= 0)
            {
                let sum = &mut out[index as usize - first];
                *sum = sum.plus(term);
            }
        }
    })
}

/// In three dimensions, TensorFlow gives the whole gradient to each element that is nearly the maximum.
fn to_all_maxima(frame: &Frame, window: &Window) -> Result<Tensor> {
    const NEARLY: f32 = 1e-5;
    let values = |index| frame.input(index).values::<f32>();
    let (shape, x, maxima, gradient) = (frame.input(0).shape(), values(0)?, values(1)?, values(2)?);
    let channels = channels_of(shape)?;
    for_each_image::<f32>(frame, window, shape, |pixels, first, out| {
        for pixel in pixels {
            let pooled = maxima[pixel * channels..][..channels].iter().zip(&gradient[pixel * channels..]);
            for_each_tap(window, pixel, |_, source| {
                let elements = out[source * channels - first..].iter_mut().zip(&x[source * channels..]);
                for ((sum, x), (maximum, &term)) in elements.zip(pooled.clone()) {
                    *sum += if (x - maximum).abs() < NEARLY { term } else { 0.0 };
                }
            });
        }
    })
}

impl Primitive for MaxPoolBack {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(operands[0].shape.clone()?)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| frame.finish(self.run(frame)?)))
    }
}

op! {
    primitive ff.AveragePoolBack(gradient: T, sizes: int32) -> (result: T);
    attrs {
        sliding: Sliding,
        kernel: Vec<usize>,
        /// The order of `sizes`.
        channels_first: bool,
    }
}

impl AveragePoolBack {
    fn run<T: Real>(&self, frame: &mut Frame) -> Result<()> {
        let shape = sizes(require_rank(frame.input(1), 1, "orig_input_shape")?)?;
        let shape = with_channels_last(&shape, self.channels_first);
        tensor::element_count(&shape)?;
        require_gradient_shape(frame.input(0).shape(), &pooled_shape(&self.sliding, &self.kernel, &shape)?)?;
        let (window, channels) = (self.sliding.window(&shape, &self.kernel)?, channels_of(&shape)?);
        let gradient = frame.input(0).values::<T>()?;
        frame.finish(for_each_image::<T>(frame, &window, &shape, |pixels, first, out| {
            let mut shares = Vec::new();
            for pixel in pixels {
                let mut count = 0_usize;
                for_each_tap(&window, pixel, |_, _| count += 1);
                let count = count.max(1) as f64;
                shares.clear();
                shares.extend(gradient[pixel * channels..][..channels].iter().map(|whole| whole.over(count)));
                for_each_tap(&window, pixel, |_, source| {
                    accumulate(&mut out[source * channels - first..], &shares)
                });
            }
        })?)
    }
}

impl Primitive for AveragePoolBack {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let sizes = operands[1].elements().filter(|sizes| sizes.iter().all(|size| size.is_size()))?;
        results[0].set_shape(with_channels_last(&sizes, self.channels_first))
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let run = dispatch_wide!(cx.operand_types[0], T => Self::run::<T>);
        Ok(Kernel::new(move |frame| run(&self, frame)))
    }
}

op! {
    /// Adds each gradient to the element of `x` that its index names.
    primitive ff.ArgPoolBack(x: T, gradient: T, indices: Index) -> (result: T);
    attrs { sliding: Sliding, kernel: Vec<usize>, include_batch: bool }
}

impl ArgPoolBack {
    fn run<T: Real>(&self, frame: &mut Frame) -> Result<()> {
        let (shape, gradient, indices) = (frame.input(0).shape(), frame.input(1), frame.input(2));
        let pooled = pooled_shape(&self.sliding, &self.kernel, shape)?;
        require_gradient_shape(gradient.shape(), &pooled)?;
        ensure!(
            indices.shape() == &pooled[..],
            "argmax must have shape {pooled:?}, got {:?}",
            indices.shape()
        );
        let mut out = Tensor::zeros(T::DTYPE, shape)?;
        let image = if self.include_batch { 0 } else { usize::product(&shape[1..]) };
        let (sums, pooled_image) = (out.values_mut::<T>()?, usize::product(&pooled[1..]));
        for (at, (index, &term)) in
            operand::integers(indices)?.into_iter().zip(gradient.values::<T>()?).enumerate()
        {
            let place =
                usize::try_from(index).ok().and_then(|index| sums.get_mut(at / pooled_image * image + index));
            let Some(sum) = place else { bail!("argmax {index} lies outside an input of shape {shape:?}") };
            *sum = sum.plus(term);
        }
        frame.finish(out)
    }
}

impl Primitive for ArgPoolBack {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(operands[0].shape.clone()?)
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let run = dispatch_wide!(cx.operand_types[0], T => Self::run::<T>);
        Ok(Kernel::new(move |frame| run(&self, frame)))
    }
}

fn max_gradient(b: &mut Builder, spelled: &Spelled, ksize: &[usize], operands: [Value; 3]) -> Result<Value> {
    let op = MaxPoolBack::new(spelled, ksize)?;
    let (maxima, gradient) =
        (spelled.move_channels_last(b, operands[1])?, spelled.move_channels_last(b, operands[2])?);
    spelled.channels_last(b, operands[0], |b, x| {
        in_wide_type(b, [x, maxima, gradient], |b, wide| b.op(op, &wide))
    })
}

fn average_gradient(
    b: &mut Builder,
    spelled: &Spelled,
    ksize: &[usize],
    sizes: Value,
    gradient: Value,
) -> Result<Value> {
    let (sliding, kernel) = geometry(spelled, ksize)?;
    let op = AveragePoolBack { sliding, kernel, channels_first: spelled.has_channels_first()? };
    spelled.channels_last(b, gradient, |b, x| in_wide_type(b, [x], |b, [x]| b.op(op, &[x, sizes])))
}

formulas! {
    MaxPoolGrad(orig_input: T, orig_output: T, grad: T) -> (output: T)
        attrs {
            ksize: Vec<usize>,
            strides: Vec<usize>,
            padding: String,
            explicit_paddings: Vec<usize> = Vec::new(),
            data_format: String = "NHWC".into(),
        } = |op, b| {
        let MaxPoolGrad { ksize, strides, padding, explicit_paddings, data_format } = op;
        let spelled = Spelled { data_format, strides, dilations: None, padding, explicit_paddings };
        max_gradient(b, &spelled, ksize, [orig_input, orig_output, grad])
    };
    MaxPool3DGrad(orig_input: TInput, orig_output: TInput, grad: T) -> (output: T)
        attrs {
            ksize: Vec<usize>, strides: Vec<usize>, padding: String, data_format: String = "NDHWC".into(),
        } = |op, b| {
        let operands = [b.cast(orig_input, b.dtype(grad))?, b.cast(orig_output, b.dtype(grad))?, grad];
        max_gradient(b, &Spelled::plain(&op.data_format, &op.strides, &op.padding), &op.ksize, operands)
    };
    MaxPoolGradWithArgmax(input: T, grad: T, argmax: Targmax) -> (output: T)
        attrs {
            ksize: Vec<usize>, strides: Vec<usize>, padding: String, include_batch_in_index: bool = false,
        } = |op, b| {
        let (sliding, kernel) = geometry(&Spelled::plain("NHWC", &op.strides, &op.padding), &op.ksize)?;
        let op = ArgPoolBack { sliding, kernel, include_batch: op.include_batch_in_index };
        in_wide_type(b, [input, grad], |b, [x, gradient]| b.op(op, &[x, gradient, argmax]))
    };
    AvgPoolGrad(orig_input_shape: int32, grad: T) -> (output: T)
        attrs { ksize: Vec<usize>, strides: Vec<usize>, padding: String, data_format: String = "NHWC".into() }
        = |op, b| {
        let spelled = Spelled::plain(&op.data_format, &op.strides, &op.padding);
        average_gradient(b, &spelled, &op.ksize, orig_input_shape, grad)
    };
    AvgPool3DGrad(orig_input_shape: int32, grad: T) -> (output: T)
        attrs {
            ksize: Vec<usize>, strides: Vec<usize>, padding: String, data_format: String = "NDHWC".into(),
        } = |op, b| {
        let spelled = Spelled::plain(&op.data_format, &op.strides, &op.padding);
        average_gradient(b, &spelled, &op.ksize, orig_input_shape, grad)
    };
}

family! {
    MaxPoolBack, AveragePoolBack, ArgPoolBack, MaxPoolGrad, MaxPool3DGrad, MaxPoolGradWithArgmax, AvgPoolGrad,
    AvgPool3DGrad,
}
