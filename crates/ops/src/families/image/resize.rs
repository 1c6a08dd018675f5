//! Resizing and cropping from the nearest pixel, or from the nearest four.

use ir::Value;
use kernels::Isa;
use kernels::bilinear::Sample;
pub use kernels::bilinear::Tap;
use kernels::movement::{self, Gather};
use kernels::tile::Operation;
use runtime::{Frame, Kernel};
use tensor::{DType, Element, Result, Tensor, bail, dispatch, ensure, error};

use super::{allocate_resized, batch_shape, infer_resized, target_size};
use crate::families::elementwise::Elementwise;
use crate::{Bind, Builder, Dim, Fact, Primitive};

/// How the pixels of a result lie over those of its source.
#[derive(Clone, Copy)]
pub struct Grid {
    align_corners: bool,
    half_pixel_centers: bool,
}

impl Grid {
    pub fn new(align_corners: bool, half_pixel_centers: bool) -> Result<Self> {
        ensure!(
            !(align_corners && half_pixel_centers),
            "align_corners and half_pixel_centers cannot both be set"
        );
        Ok(Self { align_corners, half_pixel_centers })
    }

    /// The distance in the source between two pixels of the result.
    pub fn scale(self, from: usize, to: usize) -> f32 {
        let ends = usize::from(self.align_corners && from > 1 && to > 1);
        (from - ends) as f32 / (to - ends) as f32
    }

    /// Where each pixel of the result lies in the source.
    pub fn positions(self, from: usize, to: usize) -> impl Iterator<Item = f32> {
        let (scale, half) = (self.scale(from, to), if self.half_pixel_centers { 0.5 } else { 0.0 });
        (0..to).map(move |index| (index as f32 + half) * scale - half)
    }

    pub fn taps(self, from: usize, to: usize) -> Vec<Tap> {
        self.positions(from, to).map(|position| Tap::at(position, from)).collect()
    }

    fn nearest(self, from: usize, to: usize) -> Result<Tensor> {
        let (scale, half) = (self.scale(from, to), if self.half_pixel_centers { 0.5 } else { 0.0 });
        let mut indices = Tensor::zeros(DType::I64, &[to])?;
        for (index, source) in indices.values_mut::<i64>()?.iter_mut().enumerate() {
            let position = (index as f32 + half) * scale;
            *source =
                (if self.align_corners { position.round() } else { position } as i64).min(from as i64 - 1);
        }
        Ok(indices)
    }
}

/// Images as `float32`, or as bytes where that is what they are, which saves converting unused pixels.
fn bytes_or_floats(b: &mut Builder, images: Value) -> Result<Value> {
    match b.producer::<Elementwise>(images) {
        Some((op, source))
            if op.operation == Operation::Cast(DType::F32) && b.dtype(source[0]) == DType::U8 =>
        {
            Ok(source[0])
        }
        _ if b.dtype(images) == DType::U8 => Ok(images),
        _ => b.cast(images, DType::F32),
    }
}

formulas! {
    ResizeBilinear(images: T, size: int32) -> (resized_images: float32)
        attrs { align_corners: bool = false, half_pixel_centers: bool = false } = |op, b| {
        let images = bytes_or_floats(b, images)?;
        let &ResizeBilinear { align_corners, half_pixel_centers } = op;
        b.op(Bilinear { align_corners, half_pixel_centers }, &[images, size])
    };
    CropAndResize(image: T, boxes: float32, box_ind: int32, crop_size: int32) -> (crops: float32)
        attrs { method: String = "bilinear".into(), extrapolation_value: f32 = 0.0 } = |op, b| {
        ensure!(matches!(&*op.method, "bilinear" | "nearest"), "method cannot be {:?}", op.method);
        let operands = [bytes_or_floats(b, image)?, boxes, box_ind, crop_size];
        b.op(Crops { nearest: op.method == "nearest", outside: op.extrapolation_value }, &operands)
    };
}

op! {
    primitive ff.Bilinear(images: T, size: int32) -> (result: float32);
    attrs { align_corners: bool, half_pixel_centers: bool }
}

impl Primitive for Bilinear {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        infer_resized(operands[0], operands[1], &mut results[0])
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let (grid, isa) = (Grid::new(self.align_corners, self.half_pixel_centers)?, cx.isa);
        dispatch!(cx.operand_types[0], [u8, f32],
            T => Ok(Kernel::new(move |frame| bilinear::<T>(frame, isa, grid))),
            _ => bail!("images cannot be {}", cx.operand_types[0]))
    }
}

fn bilinear<T: Element + Sample>(frame: &mut Frame, isa: Isa, grid: Grid) -> Result<()> {
    let (shape @ [_, height, width, channels], mut out) = allocate_resized(frame, DType::F32)?;
    let (images, size) = (frame.input(0).values::<T>()?, batch_shape(&out)?);
    if size == shape {
        out.values_mut::<f32>()?.iter_mut().zip(images).for_each(|(out, &sample)| *out = sample.into());
        return frame.finish(out);
    }
    let (ys, xs) = (grid.taps(height, size[1]), grid.taps(width, size[2]));
    let (length, nanos) = (xs.len() * channels, out.len());
    frame.threads.for_each_chunk(out.values_mut()?, length, nanos, |first, rows| {
        for (index, row) in (first / length..).zip(rows.chunks_exact_mut(length)) {
            let image = &images[index / ys.len() * height * width * channels..];
            T::blend_row(isa, image, [width, channels], ys[index % ys.len()], &xs, row);
        }
    });
    frame.finish(out)
}

op! {
    primitive tf.ResizeNearestNeighbor(images: T, size: int32) -> (resized_images: T);
    attrs { align_corners: bool = false, half_pixel_centers: bool = false }
}

impl Primitive for ResizeNearestNeighbor {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        infer_resized(operands[0], operands[1], &mut results[0])
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let (grid, dtype) = (Grid::new(self.align_corners, self.half_pixel_centers)?, cx.operand_types[0]);
        ensure!(dtype.is_float() || dtype.is_integer(), "images cannot be {dtype}");
        Ok(Kernel::new(move |frame| {
            let (shape, mut out) = allocate_resized(frame, dtype)?;
            let size = batch_shape(&out)?;
            let pick = |source: &Tensor, axis: usize, out: &mut Tensor| {
                let (before, after) = (&source.shape()[..axis], &source.shape()[axis + 1..]);
                let (outer, inner) = (before.iter().product(), after.iter().product());
                let sizes = Gather { element_size: dtype.size(), batch: 1, outer, size: shape[axis], inner };
                let indices = grid.nearest(shape[axis], size[axis])?;
                movement::gather(frame.threads, &sizes, source.bytes(), &indices, out.bytes_mut())
                    .map_err(|bad| error!(Internal, "pixel {} is out of range", bad.value))
            };
            if !out.is_empty() {
                // Picking columns costs more than picking rows, so it is done on the fewer rows.
                let [first, second] = if size[1] < shape[1] { [1, 2] } else { [2, 1] };
                let mut halfway = shape;
                halfway[first] = size[first];
                let mut halfway = frame.allocate(dtype, &halfway)?;
                pick(frame.input(0), first, &mut halfway)?;
                pick(&halfway, second, &mut out)?;
                frame.release(halfway);
            }
            frame.finish(out)
        }))
    }
}

op! {
    /// Each box is a top, left, bottom and right, as fractions of the image that `sources` names.
    primitive ff.Crops(images: T, boxes: float32, sources: int32, size: int32) -> (crops: float32);
    attrs { nearest: bool, outside: f32 }
}

impl Crops {
    /// The taps along one side of a box, and the part of them that lies within the image.
    fn taps(&self, [start, end]: [f32; 2], from: usize, to: usize) -> (Vec<Tap>, std::ops::Range<usize>) {
        let last = (from - 1) as f32;
        let step = (end - start) * last / (to - 1) as f32;
        let position = |index: usize| match to {
            1 => (0.5 * f64::from(start + end) * f64::from(last)) as f32,
            _ => start * last + index as f32 * step,
        };
        let is_inside = |index: &usize| (0.0..=last).contains(&position(*index));
        let inside =
            (0..to).find(is_inside).unwrap_or(0)..(0..to).rfind(is_inside).map_or(0, |index| index + 1);
        let tap = |position: f32| Tap::at(if self.nearest { position.round() } else { position }, from);
        (inside.clone().map(position).map(tap).collect(), inside)
    }

    fn run<T: Element + Sample>(&self, frame: &mut Frame, isa: Isa) -> Result<()> {
        let shape @ [batch, height, width, channels] = batch_shape(frame.input(0))?;
        ensure!(height > 0 && width > 0, "images of shape {shape:?} have no pixels to crop");
        let (boxes, sources) = (frame.input(1), frame.input(2));
        let is_empty = boxes.rank() == 2 && boxes.is_empty() && sources.is_empty();
        ensure!(
            sources.rank() == 1 && (is_empty || boxes.shape() == [sources.len(), 4]),
            "boxes and box_ind must have shapes [n, 4] and [n], got {:?} and {:?}",
            boxes.shape(),
            sources.shape()
        );
        let [rows, columns] = target_size(frame.input(3))?;
        let (images, boxes, sources) =
            (frame.input(0).values::<T>()?, boxes.values::<f32>()?, sources.values::<i32>()?);
        if let Some(source) = sources.iter().find(|&&source| source as usize >= batch) {
            bail!(OutOfRange, "box_ind {source} is not in [0, {batch})");
        }
        if let Some(corner) = boxes.iter().find(|corner| !corner.is_finite()) {
            bail!("boxes must be finite, got {corner}");
        }

        let mut out = frame.allocate(DType::F32, &[sources.len(), rows, columns, channels])?;
        let (length, nanos) = (columns * channels, out.len());
        frame.threads.for_each_chunk(out.values_mut()?, rows * length, nanos, |first, crops| {
            for (index, crop) in (first / (rows * length)..).zip(crops.chunks_exact_mut(rows * length)) {
                let [top, left, bottom, right] = boxes.as_chunks().0[index];
                let image = &images[sources[index] as usize * height * width * channels..];
                let (ys, down) = self.taps([top, bottom], height, rows);
                let (xs, across) = self.taps([left, right], width, columns);
                if ys.len() < rows || xs.len() < columns {
                    crop.fill(self.outside);
                }
                for (row, &y) in crop.chunks_exact_mut(length).skip(down.start).zip(&ys) {
                    let row = &mut row[across.start * channels..];
                    if self.nearest {
                        let pixels =
                            xs.iter().flat_map(|x| &image[(y.low * width + x.low) * channels..][..channels]);
                        row.iter_mut().zip(pixels).for_each(|(out, &sample)| *out = sample.into());
                    } else {
                        T::blend_row(isa, image, [width, channels], y, &xs, row);
                    }
                }
            }
        });
        frame.finish(out)
    }
}

impl Primitive for Crops {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        infer_resized(operands[0], operands[3], &mut results[0]);
        results[0].shape.as_mut()?[0] =
            if let Some(&[count]) = operands[2].dims() { count } else { Dim::UNKNOWN };
        Some(())
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let isa = cx.isa;
        dispatch!(cx.operand_types[0], [u8, f32], T => Ok(Kernel::new(move |frame| self.run::<T>(frame, isa))),
            _ => bail!("images cannot be {}", cx.operand_types[0]))
    }
}
