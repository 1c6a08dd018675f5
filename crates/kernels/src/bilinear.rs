//! Bilinear interpolation of a row of pixels: across and then down, unfused, as TensorFlow rounds it.

use crate::Isa;

/// The pixels on each side of a position, and how far it is from the first.
#[derive(Clone, Copy)]
pub struct Tap {
    pub low: usize,
    pub high: usize,
    pub fraction: f32,
}

impl Tap {
    #[inline]
    pub fn at(position: f32, size: usize) -> Self {
        let (floor, last) = (position.floor(), size - 1);
        let high = floor + f32::from(position > floor);
        Self { low: (floor as usize).min(last), high: (high as usize).min(last), fraction: position - floor }
    }
}

/// What an image may be made of.
pub trait Sample: Copy + Into<f32> {
    /// Fills a row of the result from the two rows around `y` of an image with this width and these channels.
    fn blend_row(isa: Isa, image: &[Self], sizes: [usize; 2], y: Tap, xs: &[Tap], out: &mut [f32]);
}

macro_rules! samples {
    ($($type:ty),*) => {$(
        impl Sample for $type {
            fn blend_row(isa: Isa, image: &[Self], sizes: [usize; 2], y: Tap, xs: &[Tap], out: &mut [f32]) {
                let [width, channels] = sizes;
                let rows = [y.low, y.high].map(|row| &image[row * width * channels..][..width * channels]);
                isa.run(#[inline(always)] || match channels {
                    1 => by_channel(rows, 1, y.fraction, xs, out),
                    3 => by_pixel(rows, 3, y.fraction, xs, out),
                    2 | 4 => by_pixel(rows, channels, y.fraction, xs, out),
                    _ => by_channel(rows, channels, y.fraction, xs, out),
                })
            }
        }
    )*};
}

samples!(u8, f32);

#[inline(always)]
fn between(a: f32, b: f32, fraction: f32) -> f32 {
    a + (b - a) * fraction
}

#[inline(always)]
fn by_channel<T: Sample>(rows: [&[T]; 2], channels: usize, down: f32, xs: &[Tap], out: &mut [f32]) {
    for (pixel, x) in out.chunks_exact_mut(channels).zip(xs) {
        let corner = |row: usize, column: usize| &rows[row][column * channels..][..channels];
        let (a, b, c, d) = (corner(0, x.low), corner(0, x.high), corner(1, x.low), corner(1, x.high));
        for at in 0..channels {
            let top = between(a[at].into(), b[at].into(), x.fraction);
            pixel[at] = between(top, between(c[at].into(), d[at].into(), x.fraction), down);
        }
    }
}

/// Takes four samples as one vector. Those past a pixel's channels are overwritten by the next pixel.
#[inline(always)]
fn by_pixel<T: Sample>(rows: [&[T]; 2], channels: usize, down: f32, xs: &[Tap], out: &mut [f32]) {
    let (length, out) = (rows[0].len().min(rows[1].len()), &mut out[..xs.len() * channels]);
    for (index, x) in xs.iter().enumerate() {
        let (low, high, at) = (x.low * channels, x.high * channels, index * channels);
        if low.max(high) + 4 > length || at + 4 > out.len() {
            by_channel(rows, channels, down, std::slice::from_ref(x), &mut out[at..]);
            continue;
        }
        let mut edges = [[0.0; 4]; 2];
        for (edge, row) in edges.iter_mut().zip(rows) {
            let (left, right) = (&row[low..][..4], &row[high..][..4]);
            for lane in 0..4 {
                edge[lane] = between(left[lane].into(), right[lane].into(), x.fraction);
            }
        }
        let [mut top, bottom] = edges;
        top.iter_mut().zip(bottom).for_each(|(top, bottom)| *top = between(*top, bottom, down));
        out[at..][..4].copy_from_slice(&top);
    }
}
