//! WAV files, spectrograms and mel cepstra. As in TensorFlow, the arithmetic is in `f64`.

use std::f64::consts::{PI, TAU};
use std::sync::OnceLock;

use media::fourier::{Plan, Transform};
use media::wav;
use runtime::Kernel;
use tensor::{C128, DType, Result, Tensor, bail, ensure};

use super::Recent;
use crate::framework::operand::{only, only_string, require_rank};
use crate::{Bind, Dim, Extent, Fact, Primitive};

op! {
    primitive tf.DecodeWav(contents: string) -> (audio: float32, sample_rate: int32);
    attrs { desired_channels: i64 = -1, desired_samples: i64 = -1 }
}

impl DecodeWav {
    /// The samples and the channels, unless they are those of the file.
    fn desired(&self) -> [Option<usize>; 2] {
        [self.desired_samples, self.desired_channels].map(|size| size.try_into().ok())
    }
}

impl Primitive for DecodeWav {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(self.desired().map(|size| size.map_or(Dim::UNKNOWN, Dim::of)));
        results[1].set_rank(0)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        ensure!(
            self.desired_samples.min(self.desired_channels) >= -1,
            "sizes cannot be under -1, got {self:?}"
        );
        let [samples, channels] = self.desired();
        Ok(Kernel::new(move |frame| {
            let (audio, rate) = wav::decode(only_string(frame.input(0), "contents")?, samples, channels)?;
            frame.set(1, Tensor::scalar(rate as i32));
            frame.finish(audio)
        }))
    }
}

op! {
    primitive tf.EncodeWav(audio: float32, sample_rate: int32) -> (contents: string);
}

impl Primitive for EncodeWav {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(0)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| {
            let file = wav::encode(frame.input(0), sample_rate(frame.input(1))?)?;
            frame.finish(Tensor::from_strings(&[], [file])?)
        }))
    }
}

fn sample_rate(operand: &Tensor) -> Result<u32> {
    let rate: i32 = only(operand, "sample_rate")?;
    ensure!(rate > 0, "sample_rate must be positive, got {rate}");
    Ok(rate as u32)
}

op! {
    /// Turns `[samples, channels]` into `[channels, windows, bins]`, with a periodic Hann window.
    primitive tf.AudioSpectrogram(input: float32) -> (spectrogram: float32);
    attrs { window_size: usize, stride: usize, magnitude_squared: bool = false }
}

impl AudioSpectrogram {
    fn shape<D: Extent>(&self, input: &[D]) -> Result<[D; 3]> {
        let (size, stride) = (self.window_size, self.stride);
        ensure!(
            (2..1 << 30).contains(&size) && stride > 0,
            "window_size and stride cannot be {size} and {stride}"
        );
        let &[samples, channels] = input else { bail!("the input must have rank 2, got shape {input:?}") };
        let windows =
            samples.map(|samples| Ok(samples.checked_sub(size).map_or(0, |spare| 1 + spare / stride)))?;
        Ok([channels, windows, D::of(size.next_power_of_two() / 2 + 1)])
    }
}

impl Primitive for AudioSpectrogram {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_shape(self.shape(operands[0].dims().unwrap_or(&[Dim::UNKNOWN; 2])).ok()?)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        let tables = OnceLock::new();
        Ok(Kernel::new(move |frame| {
            let shape @ [channels, windows, bins] = self.shape(frame.input(0).shape())?;
            let (samples, mut out) = (frame.input(0).values::<f32>()?, frame.allocate(DType::F32, &shape)?);
            let (size, length, nanos) = (self.window_size, 2 * (bins - 1), 8 * out.len());
            frame.threads.for_each_chunk(out.values_mut::<f32>()?, bins, nanos, |first, rows| {
                let (hann, plan): &(Vec<f64>, Plan) = tables.get_or_init(|| {
                    let hann =
                        (0..size).map(|at| 0.5 - 0.5 * (TAU * at as f64 / size as f64).cos()).collect();
                    (hann, Plan::new(Transform { length, inverse: false, real: true, double: true }))
                });
                let (mut signal, mut spectrum) = (vec![0.0; length], vec![C128::ZERO; bins]);
                for (index, row) in (first / bins..).zip(rows.chunks_exact_mut(bins)) {
                    let window = &samples[index % windows * self.stride * channels + index / windows..];
                    for ((value, weight), &sample) in
                        signal.iter_mut().zip(hann).zip(window.iter().step_by(channels))
                    {
                        *value = f64::from(sample) * weight;
                    }
                    plan.run(bytemuck::cast_slice(&signal), length, bytemuck::cast_slice_mut(&mut spectrum));
                    for (out, bin) in row.iter_mut().zip(&spectrum) {
                        let power = bin.norm_sqr() as f32;
                        *out = if self.magnitude_squared { power } else { power.sqrt() };
                    }
                }
            });
            frame.finish(out)
        }))
    }
}

op! {
    primitive tf.Mfcc(spectrogram: float32, sample_rate: int32) -> (output: float32);
    attrs {
        upper_frequency_limit: f32 = 4000.0,
        lower_frequency_limit: f32 = 20.0,
        filterbank_channel_count: usize = 40,
        dct_coefficient_count: usize = 13,
    }
}

/// The most mel bands, which bounds the table of cosines.
const MAX_BANDS: usize = 4096;

/// A bin's index, the edge of the bands that lies below it, and the share of it that goes to that edge.
type Split = (usize, usize, f64);

impl Mfcc {
    /// Band `n` rises from edge `n`, peaks at the next and ends at the one after.
    fn splits(&self, bins: usize, hertz_per_bin: f64) -> Vec<Split> {
        let mel = |hertz: f64| 1127.0 * (hertz / 700.0).ln_1p();
        let [lower, upper] = [self.lower_frequency_limit, self.upper_frequency_limit].map(f64::from);
        let spacing = (mel(upper) - mel(lower)) / (self.filterbank_channel_count + 1) as f64;
        let used = (1.5 + lower / hertz_per_bin) as usize..=((upper / hertz_per_bin) as usize).min(bins - 1);
        let split = |bin: usize| {
            let position = (mel(bin as f64 * hertz_per_bin) - mel(lower)) / spacing;
            let edge = (position as usize).min(self.filterbank_channel_count);
            (bin, edge, (edge + 1) as f64 - position)
        };
        used.map(split).collect()
    }
}

impl Primitive for Mfcc {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let [channels, windows, _] = operands[0].dims().unwrap_or(&[Dim::UNKNOWN; 3]).try_into().ok()?;
        results[0].set_shape([channels, windows, Dim::of(self.dct_coefficient_count.min(MAX_BANDS))])
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        let (bands, count) = (self.filterbank_channel_count, self.dct_coefficient_count);
        let (lower, upper) = (self.lower_frequency_limit, self.upper_frequency_limit);
        ensure!((1..=bands).contains(&count), "{count} coefficients cannot be made from {bands} channels");
        ensure!(bands <= MAX_BANDS, "{bands} filterbank channels are over the limit of {MAX_BANDS}");
        ensure!((0.0..upper).contains(&lower), "frequencies cannot run from {lower} to {upper}");
        let cosine =
            |at: usize| ((at / bands) as f64 * PI / bands as f64 * ((at % bands) as f64 + 0.5)).cos();
        let cosines: Vec<_> = (0..count * bands).map(|at| (2.0 / bands as f64).sqrt() * cosine(at)).collect();
        let tables = Recent::new();
        Ok(Kernel::new(move |frame| {
            let (powers, rate) =
                (require_rank(frame.input(0), 3, "spectrogram")?, sample_rate(frame.input(1))?);
            let bins = powers.shape()[2];
            ensure!(bins > 1, "a spectrogram needs two or more bins, got shape {:?}", powers.shape());
            let mut out = frame.allocate(DType::F32, &[powers.shape()[0], powers.shape()[1], count])?;
            let (powers, hertz_per_bin) =
                (powers.values::<f32>()?, 0.5 * f64::from(rate) / (bins - 1) as f64);
            frame.threads.for_each_chunk(out.values_mut::<f32>()?, count, 4 * powers.len(), |first, rows| {
                // TensorFlow logs an error and gives zeros if the upper limit is beyond the spectrogram.
                if (f64::from(upper) / hertz_per_bin) as usize >= bins {
                    return rows.fill(0.0);
                }
                let splits = tables.get((bins, rate), |_| self.splits(bins, hertz_per_bin));
                let mut edges = vec![0.0; bands + 2];
                for (row, powers) in
                    rows.chunks_exact_mut(count).zip(powers[first / count * bins..].chunks(bins))
                {
                    edges.fill(0.0);
                    for &(bin, edge, share) in splits.iter() {
                        let magnitude = f64::from(powers[bin]).sqrt();
                        edges[edge] += magnitude * share;
                        edges[edge + 1] += magnitude - magnitude * share;
                    }
                    edges
                        .iter_mut()
                        .for_each(|energy| *energy = if *energy < 1e-12 { 1e-12 } else { *energy }.ln());
                    for (out, cosines) in row.iter_mut().zip(cosines.chunks_exact(bands)) {
                        *out = cosines
                            .iter()
                            .zip(&edges[1..])
                            .map(|(cosine, level)| cosine * level)
                            .sum::<f64>() as f32;
                    }
                }
            });
            frame.finish(out)
        }))
    }
}
