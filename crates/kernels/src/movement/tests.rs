use fastrand::Rng;
use tensor::DType;

use super::{BadIndex, Gather, View, concat, copy, gather};
use crate::samples::{coordinates, tensor_of, three_threads};
use crate::{Isa, Threads};

fn random_bytes(rng: &mut Rng, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    rng.fill(&mut bytes);
    bytes
}

/// The offset, the strides and the buffer's length for a permuted, sliced, reversed or broadcast shape.
fn random_view(rng: &mut Rng, shape: &[usize], may_broadcast: bool) -> (usize, Vec<isize>, usize) {
    let mut order: Vec<_> = (0..shape.len()).rev().collect();
    if rng.bool() {
        rng.shuffle(&mut order);
    }
    let (mut offset, mut strides, mut len) = (0, vec![0; shape.len()], 1);
    for axis in order {
        let step: isize = rng.choice([1, 1, 1, 1, 1, 1, 2, -1, isize::from(!may_broadcast)]).unwrap();
        strides[axis] = step * len as isize;
        offset += if step < 0 { shape[axis].saturating_sub(1) * len } else { 0 };
        len *= (shape[axis] * step.unsigned_abs()).max(1) + usize::from(rng.u8(..8) == 0);
    }
    (offset, strides, len)
}

#[test]
fn strided_copies_match_naive_ones() {
    for seed in 0..1500 {
        let mut rng = Rng::with_seed(seed);
        let (size, mut shape) = (rng.choice([1, 2, 4, 4, 4, 8, 16]).unwrap(), Vec::new());
        for _ in 0..rng.usize(..5) {
            let dim = rng.choice([1, 2, 3, 4, 7, 8, 19, 70, 200]).unwrap() * usize::from(rng.u8(..50) > 0);
            shape.push(if dim * shape.iter().product::<usize>() < 20_000 { dim } else { 1 });
        }
        let (from, to) = (random_view(&mut rng, &shape, true), random_view(&mut rng, &shape, false));
        let (source, before) = (random_bytes(&mut rng, from.2 * size), random_bytes(&mut rng, to.2 * size));
        let (from, to) = (View { offset: from.0, strides: &from.1 }, View { offset: to.0, strides: &to.1 });
        let mut expected = before.clone();
        for flat in 0..shape.iter().product() {
            let [from, to] = [from, to].map(|view| {
                let steps =
                    coordinates(&shape, flat).zip(view.strides).map(|(at, stride)| at as isize * stride);
                view.offset.strict_add_signed(steps.sum()) * size
            });
            expected[to..][..size].copy_from_slice(&source[from..][..size]);
        }
        for isa in Isa::available() {
            let mut target = before.clone();
            copy(isa, three_threads(), size, &shape, &source, from, &mut target, to);
            assert!(target == expected, "{seed} on {isa}: {shape:?} of {size} bytes from {from:?} to {to:?}");
        }
    }
}

#[test]
#[should_panic = "leaves the source"]
fn a_view_must_lie_in_its_buffer() {
    let (from, to) = (View { offset: 2, strides: &[-1] }, View { offset: 0, strides: &[1] });
    copy(Isa::PORTABLE, Threads::ONE, 1, &[4], &[0; 4], from, &mut [0; 4], to);
}

#[test]
fn gathers_match_naive_ones() {
    for seed in 0..400 {
        let mut rng = Rng::with_seed(seed);
        let [batch, outer] = [0; 2].map(|_| rng.choice([0, 1, 1, 1, 2, 3]).unwrap());
        let (size, count) = (rng.choice([1, 9, 2000]).unwrap(), rng.choice([0, 1, 5, 900]).unwrap());
        let (element_size, inner) =
            (rng.choice([1, 4, 8]).unwrap(), rng.choice([0, 1, 1, 3, 16, 40]).unwrap());
        let (sizes, row) = (Gather { element_size, batch, outer, size, inner }, inner * element_size);
        let source = random_bytes(&mut rng, batch * outer * size * row);
        let mut indices: Vec<_> = (0..batch * count).map(|_| rng.i64(0..size as i64)).collect();
        let mut expected = Vec::new();
        for table in 0..batch * outer {
            for &index in &indices[table / outer * count..][..count] {
                expected.extend_from_slice(&source[(table * size + index as usize) * row..][..row]);
            }
        }
        let dtype = rng.choice([DType::I16, DType::I32, DType::I64]).unwrap();
        let run = |indices: &[i64]| {
            let indices = tensor_of(dtype, &[batch, count], indices.iter().map(|&index| index as f64));
            let mut out = vec![7; expected.len()];
            gather(three_threads(), &sizes, &source, &indices, &mut out).map(|()| out == expected)
        };
        assert_eq!(run(&indices), Ok(true), "{seed}");
        if let Some(position) = rng.choice(0..indices.len()) {
            let value = if rng.bool() { -1 } else { size as i64 };
            indices[position..].iter_mut().step_by(7).for_each(|index| *index = value);
            assert_eq!(run(&indices), Err(BadIndex { position, value }), "{seed}");
        }
    }
}

#[test]
fn concatenation_interleaves_rows() {
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let rows = rng.choice([0, 1, 1, 2, 300]).unwrap();
        let longest = rng.choice([4, 150, 40_000 / rows.max(1)]).unwrap();
        let widths: Vec<_> = (0..rng.usize(..12)).map(|_| rng.usize(..=longest)).collect();
        let parts: Vec<_> = widths.iter().map(|width| random_bytes(&mut rng, rows * width)).collect();
        let row = |row: usize| {
            parts.iter().zip(&widths).flat_map(move |(part, &width)| &part[row * width..][..width])
        };
        let expected: Vec<u8> = (0..rows).flat_map(row).copied().collect();
        let mut out = vec![7; expected.len()];
        concat(three_threads(), rows, &parts.iter().map(Vec::as_slice).collect::<Vec<_>>(), &mut out);
        assert!(out == expected, "{seed}");
    }
}
