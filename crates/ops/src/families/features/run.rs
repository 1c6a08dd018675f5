//! Runs a feature program. Each thread takes bands of rows all the way from the operands to the outputs.

use kernels::Isa;
use kernels::bags::{AHEAD, Bags};
use runtime::{Frame, Kernel};
use smallvec::SmallVec;
use tensor::{DType, Result, Tensor, bail, ensure, error};

use super::program::{Filling, Output, Piece, Program, Rows};
use super::steps::{Band, row_length};
use crate::families::parsing::parser::{Batch, Parser};
use crate::families::rows::{Indices, stacked};

/// Enough rows to pay for going through the steps, and few enough for their columns to stay in cache.
const BAND_ROWS: usize = 32;

impl Program {
    /// About the time that a row takes.
    pub(super) fn nanos(&self) -> usize {
        let floats = self.pieces().fold(0_usize, |sum, piece| sum.saturating_add(piece.width));
        10 * self.steps.len() + 4 * self.pieces().count() + floats / 8
    }

    pub(super) fn bind(mut self, isa: Isa, operands: usize) -> Result<Kernel> {
        self.check(operands)?;
        let parser = self.parse.clone().map(Parser::new).transpose()?;
        let runner = Runner { isa, rows: self.rows(), nanos: self.nanos(), program: self };
        Ok(Kernel::new(move |frame| {
            let outputs = match &parser {
                Some(parser) => parser.with_batch(frame, |examples| runner.run(frame, Some(examples))),
                None => runner.run(frame, None),
            }?;
            frame.finish_all(outputs)
        }))
    }
}

struct Runner {
    program: Program,
    isa: Isa,
    rows: Vec<Rows>,
    nanos: usize,
}

/// A band's rows of each output, and how filling them went.
type Share<'a> = (SmallVec<[&'a mut [f32]; 2]>, Result<()>);

impl Runner {
    fn count_rows(&self, operands: &[&Tensor]) -> Result<usize> {
        let mut agreed = None;
        for &source in &self.rows {
            let rows = match source {
                Rows::FirstAxis(at) => operands[at].shape().first().map(|&rows| rows as i64),
                Rows::FirstElement(at) => Indices::of(operands[at])?.first().copied(),
            };
            let Some(rows @ 0..) = rows else { bail!("a feature cannot have {} rows", rows.unwrap_or(0)) };
            let first = *agreed.get_or_insert(rows);
            ensure!(rows == first, "features of {first} and of {rows} rows cannot be joined");
        }
        Ok(agreed.unwrap_or(0) as usize)
    }

    fn run(&self, frame: &Frame, examples: Option<&Batch>) -> Result<SmallVec<[Tensor; 2]>> {
        let (Program { steps, outputs, .. }, operands) =
            (&self.program, &frame.inputs(0..frame.input_count()));
        let rows = self.count_rows(operands)?;
        let allocate = |output: &Output| frame.allocate(DType::F32, &stacked(rows, &output.shape));
        let mut results = outputs.iter().map(allocate).collect::<Result<SmallVec<_>>>()?;

        let nanos = rows.saturating_mul(self.nanos);
        let height = rows.div_ceil(rows.div_ceil(BAND_ROWS).next_multiple_of(frame.threads.count()).max(1));
        let height = if nanos < 10_000 { rows } else { height }.max(1);
        let mut shares = SmallVec::<[Share; 1]>::new();
        shares.resize_with(rows.div_ceil(height).max(1), || (SmallVec::new(), Ok(())));
        for (result, output) in results.iter_mut().zip(outputs) {
            let bands = Tensor::values_mut(result)?.chunks_mut(height.saturating_mul(output.width()));
            shares.iter_mut().zip(bands).for_each(|(share, band)| share.0.push(band));
        }
        frame.threads.for_each_chunk(&mut shares, 1, nanos, |first, shares| {
            let mut band = Band::new(operands, examples, steps.len(), height);
            for ((outs, outcome), at) in shares.iter_mut().zip(first..) {
                *outcome = band.load(at * height..rows.min((at + 1) * height), steps).and_then(|()| {
                    outputs.iter().zip(outs).try_for_each(|(output, out)| self.fill(&band, output, out))
                });
                if outcome.is_err() {
                    return;
                }
            }
        });
        shares.into_iter().try_for_each(|(_, outcome)| outcome)?;
        Ok(results)
    }

    fn fill(&self, band: &Band, output: &Output, out: &mut [f32]) -> Result<()> {
        let (pieces, stride) = (&output.pieces, output.width());
        // The rows of later tables are fetched while those of this one are added.
        let lead = AHEAD.div_ceil(band.rows.len());
        let prefetch = |piece| bags(band, piece).map(|bags| bags.iter().for_each(Bags::prefetch));
        pieces.iter().take(lead).try_for_each(prefetch)?;
        for (at, piece @ &Piece { offset, width, adds, ref filling }) in pieces.iter().enumerate() {
            pieces.get(at + lead).map_or(Ok(()), prefetch)?;
            let out = &mut out[offset..];
            match *filling {
                Filling::Copy { values, first } => {
                    let (values, length) = (band.operands[values], row_length(band.operands[values]));
                    ensure!(
                        first.saturating_add(width) <= length,
                        "shape {:?} is too narrow",
                        values.shape()
                    );
                    put(&values.values()?[band.rows.start * length + first..], length, piece, out, stride);
                }
                Filling::Floats { column } => {
                    let values = band.floats(column)?;
                    ensure!(values.len() == band.rows.len() * width, "a feature must have {width} values");
                    put(values, width, piece, out, stride);
                }
                Filling::Counts { column } => {
                    let ids = band.integers(column)?;
                    for (row, bounds) in out.chunks_mut(stride).zip(band.splits(column).windows(2)) {
                        if !adds {
                            row[..width].fill(0.0);
                        }
                        let known =
                            ids[bounds[0]..bounds[1]].iter().filter(|&&id| (id as u64) < width as u64);
                        known.for_each(|&id| row[id as usize] += 1.0);
                    }
                }
                Filling::Bag { ref node, .. } => {
                    let Some(bags) = bags(band, piece)? else { continue };
                    bags.pool(self.isa, out, stride, adds).map_err(|id| {
                        error!(InvalidArgument, "{node}: id {id} is not in [0, {})", bags.table.len() / width)
                    })?;
                }
            }
        }
        Ok(())
    }
}

#[inline(always)]
fn bags<'b>(band: &'b Band, piece: &Piece) -> Result<Option<Bags<'b>>> {
    let Filling::Bag { column, weights, table, divisor, .. } = piece.filling else { return Ok(None) };
    let (ids, weights) = (band.integers(column)?, weights.map(|column| band.floats(column)).transpose()?);
    ensure!(weights.is_none_or(|weights| weights.len() == ids.len()), "each id needs one weight");
    let (table, splits) = (band.operands[table].values()?, band.splits(column));
    Ok(Some(Bags { table, width: piece.width, ids, weights, splits, divisor }))
}

/// Copies or adds a piece from rows of `length` elements to rows of `stride`.
fn put(values: &[f32], length: usize, &Piece { width, adds, .. }: &Piece, out: &mut [f32], stride: usize) {
    let rows = out.chunks_mut(stride).zip(values.chunks(length));
    match width {
        _ if adds => {
            rows.for_each(|(out, row)| out[..width].iter_mut().zip(row).for_each(|(sum, x)| *sum += x))
        }
        1 => rows.for_each(|(out, row)| out[0] = row[0]),
        _ => rows.for_each(|(out, row)| out[..width].copy_from_slice(&row[..width])),
    }
}
