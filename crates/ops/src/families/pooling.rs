//! The largest or the mean element of each window.

use ir::Value;
use kernels::Isa;
use kernels::pooling::{self, Pooling};
use kernels::window::Window;
use runtime::{Frame, Kernel};
use smallvec::smallvec;
use tensor::{DType, Result, Tensor, ensure};

use super::number::Real;
use super::patches::for_each_pixel;
use super::sliding::{Sliding, Spelled, channel_axis, channels_of, extents, for_each_tap};
use super::unpooling::MaxPoolBack;
use super::wide::{accumulate, dispatch_wide, in_wide_type, widen};
use crate::framework::operand::sizes;
use crate::framework::rows;
use crate::{Bind, Builder, Composite, Dims, Extent, Fact, Primitive, Values, Work};

/// The sliding, and the spatial sizes of the window.
pub(super) fn geometry(spelled: &Spelled, ksize: &[usize]) -> Result<(Sliding, Vec<usize>)> {
    ensure!(!ksize.contains(&0), "ksize must be positive, got {ksize:?}");
    let (sliding, kernel) = (spelled.sliding()?, spelled.spatial("ksize", ksize, 1)?);
    let paddings = spelled.explicit_paddings;
    ensure!(
        sliding.pads_less_than(&kernel),
        "paddings {paddings:?} must be smaller than the window {ksize:?}"
    );
    Ok((sliding, kernel))
}

pub(super) fn pooled_shape<D: Extent>(sliding: &Sliding, kernel: &[usize], x: &[D]) -> Result<Dims<D>> {
    sliding.result_shape(x, &extents(kernel), channels_of(x)?)
}

op! {
    primitive ff.Pool(x: T) -> (result: T);
    attrs {
        sliding: Sliding,
        kernel: Vec<usize>,
        average: bool,
        /// How many neighboring channels become one. With more than one, the window is a single pixel.
        depth: usize = 1,
    }
}

impl Pool {
    fn new(spelled: &Spelled, ksize: &[usize], average: bool) -> Result<Self> {
        let rank = spelled.data_format.len();
        let axis = tensor::resolve_axis(channel_axis(spelled.data_format)?, rank)?;
        let depth = ksize.get(axis).copied().filter(|&depth| depth > 1 && !average && rank == 4);
        let Some(depth) = depth else {
            let (sliding, kernel) = geometry(spelled, ksize)?;
            return Ok(Self { sliding, kernel, average, depth: 1 });
        };
        let (strides, ones) = (spelled.strides, vec![1; rank]);
        ensure!(
            ksize == strides && usize::product(ksize) == depth,
            Unimplemented,
            "a window over channels must be one pixel and equal the strides, got {ksize:?} and {strides:?}"
        );
        let (sliding, kernel) = geometry(&Spelled { strides: &ones, ..*spelled }, &ones)?;
        Ok(Self { sliding, kernel, average, depth })
    }

    pub(super) fn shape<D: Extent>(&self, x: &[D]) -> Result<Dims<D>> {
        let (mut shape, depth) = (pooled_shape(&self.sliding, &self.kernel, x)?, self.depth);
        if depth != 1 {
            ensure!(depth > 0 && self.kernel.iter().all(|&size| size == 1), "the window is invalid");
            shape[x.len() - 1] = channels_of(x)?.map(|channels| {
                ensure!(channels % depth == 0, Unimplemented, "{depth} does not divide {channels} channels");
                Ok(channels / depth)
            })?;
        }
        Ok(shape)
    }

    fn run(&self, frame: &Frame, isa: Isa) -> Result<Tensor> {
        let x = frame.input(0);
        let mut out = frame.allocate(x.dtype(), &self.shape(x.shape())?)?;
        let (mut window, mut channels) =
            (self.sliding.window(x.shape(), &self.kernel)?, channels_of(x.shape())?);
        if self.depth > 1 {
            ensure!(window.input == window.output, "a window over channels cannot have strides or padding");
            let run = [1, 1, self.depth];
            (window, channels) =
                (Window { batch: out.len(), input: run, kernel: run, output: [1; 3], ..window }, 1);
        }
        if x.dtype() == DType::F32 {
            let kind = if self.average { Pooling::Average } else { Pooling::Max };
            pooling::pool(isa, frame.threads, kind, &window, channels, x.values()?, out.values_mut()?);
        } else if let Some(flip) = self.byte_flip(x.dtype()) {
            let x = x.bytes();
            for_each_pixel(frame, &window, channels, out.bytes_mut(), |pixel, out| {
                out.fill(flip);
                for_each_tap(&window, pixel, |_, source| {
                    out.iter_mut()
                        .zip(&x[source * channels..])
                        .for_each(|(best, x)| *best = (*best ^ flip).max(x ^ flip) ^ flip);
                });
            });
        } else {
            dispatch_wide!(x.dtype(),
                T => self.plain::<T>(frame, &window, channels, x.values()?, out.values_mut()?));
        }
        Ok(out)
    }

    /// For the largest of bytes, which need no wider type: what orders them as unsigned ones.
    fn byte_flip(&self, dtype: DType) -> Option<u8> {
        [(DType::U8, 0), (DType::I8, 0x80)]
            .into_iter()
            .find(|row| row.0 == dtype && !self.average)
            .map(|row| row.1)
    }

    fn plain<T: Real>(&self, frame: &Frame, window: &Window, channels: usize, x: &[T], out: &mut [T]) {
        for_each_pixel(frame, window, channels, out, |pixel, out| {
            let mut count = 0_usize;
            out.fill(if self.average { T::zero() } else { T::min_value() });
            for_each_tap(window, pixel, |_, source| {
                let x = &x[source * channels..];
                if self.average {
                    count += 1;
                    accumulate(out, x);
                } else {
                    out.iter_mut().zip(x).for_each(|(best, &x)| *best = if x > *best { x } else { *best });
                }
            });
            if count > 0 {
                out.iter_mut().for_each(|sum| *sum = sum.over(count as f64));
            }
        });
    }
}

impl Primitive for Pool {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(self.sliding.rank());
        results[0].set_shape(self.shape(operands[0].dims()?).ok()?)
    }

    fn work(&self, operands: &[tensor::Shape], _: &[tensor::Shape]) -> Option<Work> {
        Work::vector(operands, 2)
    }

    fn by_rows(&self, operands: &[Fact]) -> Option<Vec<bool>> {
        rows::only(0, operands, true)
    }

    fn bind(self, &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| frame.finish(self.run(frame, isa)?)))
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
            let spelled = Spelled { data_format, strides, dilations: None, padding, explicit_paddings };
            let op = Pool::new(&spelled, ksize, $average)?;
            spelled.channels_last(b, $input, |b, x| match op.byte_flip(b.dtype(x)) {
                Some(_) => b.op(op, &[x]),
                None => in_wide_type(b, [x], |b, x| b.op(op, &x)),
            })
        };
    )*}};
}

poolings! {
    MaxPool(input): "NHWC", average = false;
    MaxPool3D(input): "NDHWC", average = false;
    AvgPool(value): "NHWC", average = true;
    AvgPool3D(input): "NDHWC", average = true;
}

op! {
    /// A max pooling whose window is given by operands. With three images, it is that pooling's gradient.
    primitive ff.ComputedPool(images: [T; N], ksize: int32, strides: int32) -> (result: T);
    attrs { padding: String, data_format: String }
}

enum Direction {
    Forward(Pool),
    Back(MaxPoolBack),
}

impl ComputedPool {
    fn settled(&self, images: usize, ksize: &Tensor, strides: &Tensor) -> Result<Direction> {
        let (ksize, strides) = (sizes(ksize)?, sizes(strides)?);
        let spelled = Spelled::plain(&self.data_format, &strides, &self.padding);
        match images {
            1 => Pool::new(&spelled, &ksize, false).map(Direction::Forward),
            3 => MaxPoolBack::new(&spelled, &ksize).map(Direction::Back),
            _ => tensor::bail!("expected one or three images, got {images}"),
        }
    }

    fn build<const N: usize>(
        self,
        b: &mut Builder,
        mut images: [Value; N],
        window: [Value; 2],
    ) -> Result<Value> {
        let spelled = Spelled::plain(&self.data_format, &[], &self.padding);
        for image in &mut images[1..] {
            *image = spelled.move_channels_last(b, *image)?;
        }
        spelled.channels_last(b, images[0], |b, first| {
            images[0] = first;
            in_wide_type(b, images, |b, images| b.op(self.clone(), &[&images[..], &window].concat()))
        })
    }
}

impl Primitive for ComputedPool {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(self.data_format.len())
    }

    fn simplify(&self, b: &mut Builder, operands: &[Value]) -> Result<Option<Values>> {
        let (images, window) = operands.split_at(operands.len() - 2);
        let constants = b.fact(window[0]).constant().zip(b.fact(window[1]).constant());
        match constants.and_then(|(ksize, strides)| self.settled(images.len(), ksize, strides).ok()) {
            Some(Direction::Forward(op)) => b.op_results(op, images).map(Some),
            Some(Direction::Back(op)) => b.op_results(op, images).map(Some),
            None => Ok(None),
        }
    }

    fn bind(self, &Bind { isa, .. }: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(move |frame| {
            let images = frame.input_count() - 2;
            frame.finish(match self.settled(images, frame.input(images), frame.input(images + 1))? {
                Direction::Forward(op) => op.run(frame, isa)?,
                Direction::Back(op) => op.run(frame)?,
            })
        }))
    }
}

formulas! {
    MaxPoolV2(input: T, ksize: int32, strides: int32) -> (output: T)
        attrs { padding: String, data_format: String = "NHWC".into() } = |op, b| {
        let MaxPoolV2 { padding, data_format } = op.clone();
        ComputedPool { padding, data_format }.build(b, [input], [ksize, strides])
    };
    MaxPoolGradV2(orig_input: T, orig_output: T, grad: T, ksize: int32, strides: int32) -> (output: T)
        attrs { padding: String, data_format: String = "NHWC".into() } = |op, b| {
        let MaxPoolGradV2 { padding, data_format } = op.clone();
        ComputedPool { padding, data_format }.build(b, [orig_input, orig_output, grad], [ksize, strides])
    };
}

/// For each channel of an output pixel, its window's first largest element and that element's index in `x`.
/// The index is -1 if the window holds nothing.
#[inline]
pub(super) fn first_maxima<T: Real>(
    window: &Window,
    x: &[T],
    pixel: usize,
    best: &mut [T],
    indices: &mut [i64],
) {
    let channels = indices.len();
    indices.fill(-1);
    for_each_tap(window, pixel, |_, source| {
        let candidates = x[source * channels..].iter().zip((source * channels) as i64..);
        for ((best, index), (&x, at)) in best.iter_mut().zip(&mut *indices).zip(candidates) {
            (*best, *index) = if (*index < 0) | (*best < x) { (x, at) } else { (*best, *index) };
        }
    });
}

op! {
    primitive ff.ArgPool(x: T) -> (maxima: T, indices: int64);
    attrs { sliding: Sliding, kernel: Vec<usize>, include_batch: bool }
}

impl ArgPool {
    fn run<T: Real>(&self, frame: &mut Frame) -> Result<()> {
        let x = frame.input(0);
        let shape = pooled_shape(&self.sliding, &self.kernel, x.shape())?;
        let (window, channels) = (self.sliding.window(x.shape(), &self.kernel)?, channels_of(x.shape())?);
        let (mut maxima, mut indices) =
            (Tensor::zeros(T::DTYPE, &shape)?, frame.allocate(DType::I64, &shape)?);
        let (image_len, x) = (usize::product(&x.shape()[1..]).max(1) as i64, x.values::<T>()?);
        let bests = maxima.values_mut()?.chunks_exact_mut(channels.max(1));
        for (pixel, (best, indices)) in
            bests.zip(indices.values_mut()?.chunks_exact_mut(channels.max(1))).enumerate()
        {
            first_maxima(&window, x, pixel, best, indices);
            if !self.include_batch {
                let image_start = indices[0] - indices[0] % image_len;
                indices.iter_mut().for_each(|index| *index -= image_start);
            }
        }
        frame.set(1, indices);
        frame.finish(maxima)
    }
}

impl Primitive for ArgPool {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let shape = pooled_shape(&self.sliding, &self.kernel, operands[0].dims()?).ok()?;
        results.iter_mut().try_for_each(|result| result.set_shape(shape.clone()))
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let run = dispatch_wide!(cx.operand_types[0], T => Self::run::<T>);
        Ok(Kernel::new(move |frame| run(&self, frame)))
    }
}

op! {
    composite tf.MaxPoolWithArgmax(input: T) -> (output: T, argmax: Targmax);
    attrs {
        ksize: Vec<usize>,
        strides: Vec<usize>,
        padding: String,
        include_batch_in_index: bool = false,
        Targmax: DType = DType::I64,
    }
}

impl Composite for MaxPoolWithArgmax {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        // TensorFlow checks a window over channels as `MaxPool` does, and then pools nothing.
        let Pool { sliding, kernel, .. } =
            Pool::new(&Spelled::plain("NHWC", &self.strides, &self.padding), &self.ksize, false)?;
        let x = widen(b, operands[0])?;
        let found =
            b.op_results(ArgPool { sliding, kernel, include_batch: self.include_batch_in_index }, &[x])?;
        Ok(smallvec![b.cast(found[0], b.dtype(operands[0]))?, b.cast(found[1], self.Targmax)?])
    }
}

family! {
    Pool, MaxPool, MaxPool3D, AvgPool, AvgPool3D, ComputedPool, MaxPoolV2, MaxPoolGradV2, ArgPool,
    MaxPoolWithArgmax,
}
