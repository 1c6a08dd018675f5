//! A feature program as plain data. Operands and columns are named by their numbers.

use std::ops::Range;

use ir::Attribute;
use kernels::bags::Divisor;
use serde::{Deserialize, Serialize};
use tensor::{Result, ensure};

use crate::AttributeValue;
use crate::families::parsing::ParseFeatures;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Program {
    /// Its operands are the program's first.
    pub parse: Option<ParseFeatures>,
    pub steps: Vec<Step>,
    pub outputs: Vec<Output>,
}

/// Makes a column: a list of integers, floats or strings for each row of the batch.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Step {
    /// A feature of the examples, by its number.
    Parsed(usize),
    /// These elements of each row of an operand, or all of them.
    Dense {
        values: usize,
        part: Option<Range<usize>>,
    },
    /// The operands of a sparse tensor whose entries are sorted by row. Of the shape, only the first size counts.
    Sparse {
        indices: usize,
        values: usize,
        shape: usize,
    },
    /// The fingerprint of each string, or of an integer's digits, modulo `buckets`.
    Hash {
        column: usize,
        buckets: u64,
    },
    /// Looks each value up in an operand. What gives `default` is then hashed, if there is an `overflow`.
    Find {
        column: usize,
        table: usize,
        default: i64,
        overflow: Option<Overflow>,
    },
    /// The boundaries are the bits of floats.
    Bucketize {
        column: usize,
        boundaries: Vec<u32>,
    },
    /// Adds to each integer its position in the row times `step`.
    Spread {
        column: usize,
        step: i64,
    },
    /// Puts `default` in the place of each integer that is negative or not below `limit`.
    Confine {
        column: usize,
        limit: i64,
        default: i64,
    },
    /// Moves each integer into `0..=last`.
    Clamp {
        column: usize,
        last: i64,
    },
    Without {
        column: usize,
        blank: Blank,
    },
    /// The hash of every way to take one value from each column.
    Cross {
        columns: Vec<usize>,
        key: u64,
        buckets: u64,
    },
}

/// The buckets for what a vocabulary lacks. They start at `first`, plus its size if they `follow` it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Overflow {
    pub buckets: u64,
    pub first: i64,
    pub follow: bool,
}

/// What stands for no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Blank {
    Negative,
    Integer(i64),
    EmptyString,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Output {
    /// Of one row of `float32`.
    pub shape: Vec<usize>,
    /// In the order in which they take effect. Those that do not add cover the row.
    pub pieces: Vec<Piece>,
}

/// What goes into a part of each row of an output.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Piece {
    pub offset: usize,
    pub width: usize,
    pub adds: bool,
    pub filling: Filling,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Filling {
    /// The elements of an operand's row from `first` on.
    Copy { values: usize, first: usize },
    /// A column of as many floats as the piece is wide.
    Floats { column: usize },
    /// How often each position occurs in a column.
    Counts { column: usize },
    /// The pooled rows of an operand. An error names the `node`.
    Bag { column: usize, weights: Option<usize>, table: usize, divisor: Divisor, node: String },
}

/// A number in a program.
pub enum Reference<'a> {
    Column(&'a mut usize),
    Operand(&'a mut usize),
}

impl Step {
    pub fn references(&mut self) -> Vec<Reference<'_>> {
        use Reference::{Column, Operand};
        match self {
            Self::Parsed(_) => Vec::new(),
            Self::Dense { values, .. } => vec![Operand(values)],
            Self::Sparse { indices, values, shape } => [indices, values, shape].map(Operand).into(),
            Self::Find { column, table, .. } => vec![Column(column), Operand(table)],
            Self::Hash { column, .. }
            | Self::Bucketize { column, .. }
            | Self::Spread { column, .. }
            | Self::Confine { column, .. }
            | Self::Clamp { column, .. }
            | Self::Without { column, .. } => vec![Column(column)],
            Self::Cross { columns, .. } => columns.iter_mut().map(Column).collect(),
        }
    }
}

impl Filling {
    pub fn references(&mut self) -> Vec<Reference<'_>> {
        use Reference::{Column, Operand};
        match self {
            Self::Copy { values, .. } => vec![Operand(values)],
            Self::Floats { column } | Self::Counts { column } => vec![Column(column)],
            Self::Bag { column, weights, table, .. } => {
                [Column(column), Operand(table)].into_iter().chain(weights.as_mut().map(Column)).collect()
            }
        }
    }
}

/// How an operand tells the number of rows.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rows {
    FirstAxis(usize),
    FirstElement(usize),
}

impl Output {
    pub fn width(&self) -> usize {
        self.shape.iter().fold(1, |width, &size| size.saturating_mul(width))
    }
}

impl Program {
    pub fn pieces(&self) -> impl Iterator<Item = &Piece> {
        self.outputs.iter().flat_map(|output| &output.pieces)
    }

    /// The operands that must agree on the number of rows.
    pub fn rows(&self) -> Vec<Rows> {
        let steps = self.steps.iter().filter_map(|step| match *step {
            Step::Dense { values, .. } => Some(Rows::FirstAxis(values)),
            Step::Sparse { shape, .. } => Some(Rows::FirstElement(shape)),
            _ => None,
        });
        let copies = self.pieces().filter_map(|piece| match piece.filling {
            Filling::Copy { values, .. } => Some(Rows::FirstAxis(values)),
            _ => None,
        });
        let mut rows =
            Vec::from_iter(steps.chain(copies).chain(self.parse.iter().map(|_| Rows::FirstAxis(0))));
        rows.sort_unstable();
        rows.dedup();
        rows
    }

    /// Refuses a number that names nothing.
    pub fn check(&mut self, operands: usize) -> Result<()> {
        let exist = |references: Vec<Reference>, columns| {
            references.into_iter().all(|reference| match reference {
                Reference::Column(column) => *column < columns,
                Reference::Operand(operand) => *operand < operands,
            })
        };
        let features = self.parse.as_ref().map_or(Ok(Vec::new()), ParseFeatures::features)?.len();
        let mut is_valid = self.parse.as_ref().is_none_or(|parse| {
            !parse.lists && operands >= ParseFeatures::DEFAULTS + parse.dense_types.len()
        });
        for (at, step) in self.steps.iter_mut().enumerate() {
            is_valid &= exist(step.references(), at)
                && match *step {
                    Step::Parsed(feature) => feature < features,
                    Step::Hash { buckets, .. }
                    | Step::Cross { buckets, .. }
                    | Step::Find { overflow: Some(Overflow { buckets, .. }), .. } => buckets > 0,
                    _ => true,
                };
        }
        for output in &mut self.outputs {
            let room = output.width();
            for Piece { offset, width, filling, .. } in &mut output.pieces {
                is_valid &= (1..=room.saturating_sub(*offset)).contains(width)
                    && exist(filling.references(), self.steps.len());
            }
            is_valid &= room > 0;
        }
        ensure!(is_valid, "the feature program is malformed");
        Ok(())
    }
}

/// As bytecode holds it.
impl AttributeValue for Program {
    fn read(attribute: &Attribute) -> Option<Self> {
        let Attribute::String(bytes) = attribute else { return None };
        postcard::from_bytes(bytes).ok()
    }

    fn write(&self) -> Attribute {
        postcard::to_allocvec(self).map_or(Attribute::Unit, Attribute::string)
    }
}
