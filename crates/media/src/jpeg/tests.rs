use fastrand::Rng;
use kernels::Isa;
use libjpeg_turbo_rs::{Decoder, Encoder, PixelFormat, Subsampling::*};

use super::{Decoding, decode, quick};

/// A file of any kind that the quick way takes, and its number of pixels. Its contrast is too mild to overflow
/// the 16 bits of the fast DCT, where the library departs from TensorFlow.
fn random_file(rng: &mut Rng) -> (Vec<u8>, usize) {
    let (width, height) = (rng.choice([1, 2, 4, 5, 16, 33, 47, 131, 290]).unwrap(), rng.usize(1..50));
    let format = if rng.u8(..5) == 0 { PixelFormat::Grayscale } else { PixelFormat::Rgb };
    let (channels, noise) = (format.bytes_per_pixel(), rng.choice([0.0, 4.0, 50.0]).unwrap());
    let sample = |at: usize| {
        let (x, y) = (at / channels % width, at / channels / width);
        let wave = (x as f32 / (9 + 4 * (at % channels)) as f32 + y as f32 / 11.0).sin();
        (128.0 + 125.0 * wave + noise * (rng.f32() - 0.5)) as u8
    };
    let pixels = Vec::from_iter((0..width * height * channels).map(sample));
    let encoder = Encoder::new(&pixels, width, height, format)
        .quality(rng.choice([20, 75, 90, 100]).unwrap())
        .subsampling(rng.choice([S444, S422, S420, S420, S440, S411, S441, S410]).unwrap())
        .optimize_huffman(rng.bool())
        .progressive(rng.u8(..3) == 0)
        .restart_blocks(rng.choice([0, 0, 1, 3]).unwrap());
    (encoder.encode().unwrap(), width * height)
}

fn by_library(file: &[u8], channels: usize, is_smooth: bool) -> Vec<u8> {
    let mut decoder = Decoder::new(file).unwrap();
    decoder.set_fast_dct(true);
    decoder.set_fast_upsample(!is_smooth);
    decoder.set_output_format(if channels == 1 { PixelFormat::Grayscale } else { PixelFormat::Rgb });
    decoder.decode_image().unwrap().into_vec()
}

#[test]
fn the_quick_way_gives_the_pixels_of_the_library() {
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let ((file, pixels), channels, is_smooth) =
            (random_file(&mut rng), rng.choice([1, 3, 3]).unwrap(), rng.bool());
        let expected = by_library(&file, channels, is_smooth);
        for isa in Isa::available() {
            let mut out = vec![0; pixels * channels];
            assert!(quick::decode(isa, &file, channels, is_smooth, &mut out).is_some(), "seed {seed}");
            assert!(out == expected, "seed {seed} on {isa}");
        }
    }
}

#[test]
fn damaged_files_are_left_to_the_library() {
    let options =
        Decoding { channels: 3, ratio: 1, fancy_upscaling: true, fast_dct: true, required_fraction: 0.0 };
    let (mut taken, mut agreeing) = (0, 0);
    for seed in 0..1500 {
        let mut rng = Rng::with_seed(seed);
        let (mut file, pixels) = random_file(&mut rng);
        let (at, mut out) = (rng.usize(2..file.len()), vec![0; 3 * pixels]);
        let mut quickly =
            |isa, file: &[u8]| quick::decode(isa, file, 3, true, &mut out).map(|()| out.clone());
        assert!(quickly(Isa::PORTABLE, &file[..at]).is_none(), "seed {seed}");

        let shape = super::shape(&file).unwrap();
        file[at] ^= if rng.bool() { 1 << rng.u8(..8) } else { rng.u8(1..) };
        if super::shape(&file).ok() != Some(shape) {
            continue;
        }
        // Some damage leaves a valid file, only of another picture.
        let Some(expected) = quickly(Isa::PORTABLE, &file) else { continue };
        for isa in Isa::available() {
            assert!(decode(isa, &file, options, None).unwrap().bytes() == expected, "seed {seed} on {isa}");
        }
        taken += 1;
        agreeing += usize::from(by_library(&file, 3, true) == expected);
    }
    // The others overflow the DCT. The recorded cases have TensorFlow's pixels for that.
    assert!(taken > 100 && agreeing * 10 > taken * 9, "{agreeing} of {taken}");
}
