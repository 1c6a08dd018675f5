//! Drawing the outlines of boxes.

use runtime::Kernel;
use tensor::{DType, Result, Tensor, bail, ensure};

use super::batch_shape;
use crate::{Bind, Fact, Primitive};

formulas! {
    DrawBoundingBoxes(images: T, boxes: float32) -> (output: T) = |_, b| {
        let colors = b.constant(Tensor::zeros(DType::F32, &[0, 4])?);
        b.op(DrawBoundingBoxesV2 {}, &[images, boxes, colors])
    };
    DrawBoundingBoxesV2(images: T, boxes: float32, colors: float32) -> (output: T)
        = |_, b| b.widened(&[images], |b, images| b.op(Outline {}, &[images[0], boxes, colors]));
}

op! {
    /// Boxes take the colours in turn, or TensorFlow's own if there are none.
    primitive ff.Outline(images: float32, boxes: float32, colors: float32) -> (result: float32);
}

const COLOURS: [[f32; 4]; 10] = [
    [1.0, 1.0, 0.0, 1.0],
    [0.0, 0.0, 1.0, 1.0],
    [1.0, 0.0, 0.0, 1.0],
    [0.0, 1.0, 0.0, 1.0],
    [0.5, 0.0, 0.5, 1.0],
    [0.5, 0.5, 0.0, 1.0],
    [0.5, 0.0, 0.0, 1.0],
    [0.0, 0.0, 0.5, 1.0],
    [0.0, 1.0, 1.0, 1.0],
    [1.0, 0.0, 1.0, 1.0],
];

impl Primitive for Outline {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(operands[0].dims()?.iter().copied())
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| {
            let ([batch, height, width, channels], boxes) = (batch_shape(frame.input(0))?, frame.input(1));
            ensure!(matches!(channels, 1 | 3 | 4), "images must have 1, 3 or 4 channels, got {channels}");
            let count = match *boxes.shape() {
                [images, count, 4] if images == batch => count,
                _ => bail!("boxes must have shape [{batch}, n, 4], got {:?}", boxes.shape()),
            };
            let colours = match *frame.input(2).shape() {
                [0, depth] if depth >= channels && channels == 1 => [1.0].chunks(1),
                [0, depth] if depth >= channels => COLOURS.as_flattened().chunks(4),
                [_, depth] if depth >= channels => frame.input(2).values::<f32>()?.chunks(depth),
                ref shape => {
                    bail!("colors must be a matrix of {channels} or more columns, got shape {shape:?}")
                }
            };
            let mut out = frame.input(0).duplicate()?;
            let images = out.values_mut::<f32>()?.chunks_exact_mut((height * width * channels).max(1));
            for (image, boxes) in images.zip(boxes.values()?.as_chunks().0.chunks(count.max(1))) {
                for (&corners, colour) in boxes.iter().zip(colours.clone().cycle()) {
                    outline(image, [height, width], corners, &colour[..channels]);
                }
            }
            frame.finish(out)
        }))
    }
}

fn outline(image: &mut [f32], size: [usize; 2], corners: [f32; 4], colour: &[f32]) {
    let [last_row, last_column] = size.map(|side| side as i64 - 1);
    let [top, bottom] = [corners[0], corners[2]].map(|y| (y * last_row as f32) as i64);
    let [left, right] = [corners[1], corners[3]].map(|x| (x * last_column as f32) as i64);
    let (rows, columns) = (top.max(0)..=bottom.min(last_row), left.max(0)..=right.min(last_column));
    let across = columns.clone().flat_map(|x| [(top, x), (bottom, x)]);
    let down = rows.clone().flat_map(|y| [(y, left), (y, right)]);
    for (y, x) in across.chain(down).filter(|(y, x)| rows.contains(y) && columns.contains(x)) {
        image[(y as usize * size[1] + x as usize) * colour.len()..][..colour.len()].copy_from_slice(colour);
    }
}
