use std::array;

use fastrand::Rng;

use super::*;
use crate::gemm::tests::{Extras, random_values, setups};

/// A window of any geometry, with padding that may exceed the kernel on either side.
pub fn random_window(rng: &mut Rng) -> Window {
    let is_flat = rng.u8(..4) > 0;
    let mut sizes = |flat: usize, choices: [&[usize]; 3]| {
        array::from_fn(|axis| if axis == 0 && is_flat { flat } else { *rng.choice(choices[axis]).unwrap() })
    };
    let input = sizes(1, [&[1, 3], &[1, 2, 5, 6], &[0, 1, 4, 7, 14, 17, 30]]);
    let kernel = sizes(1, [&[1, 2], &[1, 2, 3], &[1, 2, 3, 3, 5, 5, 7]]);
    let (stride, dilation) = (sizes(1, [&[1, 1, 1, 2, 2, 3]; 3]), sizes(1, [&[1, 1, 1, 2]; 3]));
    let [pad_before, pad_after] = [(); 2].map(|()| sizes(0, [&[0, 1], &[0, 1, 4], &[0, 1, 1, 2, 2, 8]]));
    let output = array::from_fn(|axis| {
        let padded: usize = pad_before[axis] + input[axis] + pad_after[axis];
        padded.saturating_sub((kernel[axis] - 1) * dilation[axis]).div_ceil(stride[axis])
    });
    Window {
        batch: rng.choice([0, 1, 1, 1, 2, 2]).unwrap(),
        input,
        kernel,
        stride,
        dilation,
        pad_before,
        output,
    }
}

/// For each output pixel, its taps inside the input, and the pixels under them.
pub fn taps_of_pixels(window: &Window) -> Vec<Vec<(usize, usize)>> {
    let split = |index: usize, [depth, height, width]: [usize; 3]| {
        [index / width / height % depth, index / width % height, index % width]
    };
    let taps = |pixel: usize| {
        let under = |tap: usize| {
            let (output, tap) = (split(pixel, window.output), split(tap, window.kernel));
            (0..3).try_fold(pixel / volume(&window.output), |index, axis| {
                let padded = output[axis] * window.stride[axis] + tap[axis] * window.dilation[axis];
                let coordinate = padded.checked_sub(window.pad_before[axis])?;
                (coordinate < window.input[axis]).then_some(index * window.input[axis] + coordinate)
            })
        };
        (0..volume(&window.kernel)).filter_map(|tap| Some((tap, under(tap)?))).collect()
    };
    (0..window.batch * volume(&window.output)).map(taps).collect()
}

fn check(rng: &mut Rng, window: Window, [input_channels, group_outputs, groups]: [usize; 3]) {
    let (channels, output_channels) = (input_channels * groups, group_outputs * groups);
    let filter = Filter { kernel: window.kernel, input_channels, output_channels, groups };
    let input = random_values(rng, window.batch * volume(&window.input) * channels);
    let weights = random_values(rng, volume(&window.kernel) * input_channels * output_channels);
    let mut expected = Vec::new();
    for taps in taps_of_pixels(&window) {
        expected.extend((0..output_channels).map(|output| {
            let first_channel = output / group_outputs * input_channels;
            let product = |(tap, pixel): (usize, usize), channel: usize| {
                input[pixel * channels + first_channel + channel]
                    * weights[(tap * input_channels + channel) * output_channels + output]
            };
            taps.iter()
                .flat_map(|&tap| (0..input_channels).map(move |channel| product(tap, channel)))
                .sum::<f32>()
        }));
    }
    let extras = Extras::new(rng, window.batch * volume(&window.output), output_channels);
    extras.apply(&mut expected, output_channels);
    for (isa, threads) in setups() {
        let (mut packed, mut out) = (vec![f32::NAN; packed_len(isa, &filter)], vec![1e9; expected.len()]);
        pack(isa, threads, &filter, &weights, extras.scale.as_deref(), &mut packed);
        convolve(isa, threads, &window, &filter, &input, &packed, &extras.epilogue(), &mut out);
        assert!(out == expected, "{isa} {threads:?} {window:?} {filter:?}");
    }
}

#[test]
fn convolutions_match_plain_loops() {
    let mut rng = Rng::with_seed(1);
    for channels in
        [[3, 32, 1], [1, 9, 1], [5, 70, 1], [40, 1, 1], [4, 6, 3], [24, 1, 2], [0, 3, 1], [2, 0, 1]]
            .repeat(40)
    {
        let window = random_window(&mut rng);
        check(&mut rng, window, channels);
    }
}

#[test]
fn depthwise_convolutions_match_plain_loops() {
    let mut rng = Rng::with_seed(2);
    for channels in [[1, 1, 32], [1, 1, 19], [1, 1, 3], [1, 3, 7]].repeat(120) {
        let window = random_window(&mut rng);
        check(&mut rng, window, channels);
    }
}

#[test]
fn deep_and_pointwise_convolutions_match_plain_loops() {
    let mut rng = Rng::with_seed(3);
    for (side, channels) in
        [(3, [150, 80, 1]), (3, [300, 2, 1]), (1, [1100, 20, 1]), (1, [20, 24, 3]), (0, [2, 2, 1])]
    {
        let (size, ones) = ([1, 7, 9], [1; 3]);
        let (kernel, pad_before) = ([1, side, side], [0, side / 2, side / 2]);
        check(
            &mut rng,
            Window { batch: 2, input: size, kernel, stride: ones, dilation: ones, pad_before, output: size },
            channels,
        );
    }
}
