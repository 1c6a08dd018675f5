//! Einstein notation, in which every matrix product is written.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use tensor::{Error, Result, ensure, error};

use crate::{Dim, Dims, Extent, Fact};

const ELLIPSIS: u8 = b'.';

/// A letter, or from this number on one of the ellipsis' axes, counted from its end.
const FIRST_UNNAMED: Label = 256;

pub type Label = u16;
pub type Labels = SmallVec<[Label; 8]>;

/// Two operands and a result, such as `...mk,...kn->...mn`. Unnamed axes broadcast, and named ones do not.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Equation {
    /// A byte per letter or ellipsis.
    terms: [Vec<u8>; 3],
}

impl Equation {
    /// The label of each axis of the two operands and of the result.
    pub fn labels(&self, ranks: [usize; 2]) -> Result<[Labels; 3]> {
        let mut unnamed = [0; 3];
        for (index, (term, rank)) in self.terms.iter().zip(ranks).enumerate() {
            let named = term.iter().filter(|&&letter| letter != ELLIPSIS).count();
            let fits = rank == named || rank > named && named < term.len();
            let at_least = if named < term.len() { "at least " } else { "" };
            ensure!(fits, "operand {index} must have rank {at_least}{named}, got rank {rank}");
            unnamed[index] = rank - named;
        }
        unnamed[2] = unnamed[0].max(unnamed[1]);
        ensure!(
            unnamed[2] == 0 || self.terms[2].contains(&ELLIPSIS),
            "the result of {self} lacks the ellipsis"
        );
        Ok(std::array::from_fn(|index| {
            let mut labels = Labels::new();
            for &letter in &self.terms[index] {
                match letter {
                    ELLIPSIS => labels.extend((FIRST_UNNAMED..FIRST_UNNAMED + unnamed[index] as Label).rev()),
                    _ => labels.push(letter.into()),
                }
            }
            labels
        }))
    }

    /// The dimensions of an operand. Without an ellipsis, the equation tells its rank even if nothing else does.
    pub fn operand_dims(&self, index: usize, operand: &Fact) -> Option<Dims> {
        let term = &self.terms[index];
        operand
            .shape
            .clone()
            .or_else(|| (!term.contains(&ELLIPSIS)).then(|| Dims::from_elem(Dim::UNKNOWN, term.len())))
    }

    /// The equation of operands with these labels. It has an ellipsis only if they hold unnamed axes in order.
    pub fn of_labels(labels: &[Labels; 3]) -> Option<Self> {
        let term = |labels: &Labels| {
            let unnamed = labels.iter().filter(|&&label| label >= FIRST_UNNAMED).count();
            let first = labels.iter().position(|&label| label >= FIRST_UNNAMED).unwrap_or(0);
            let in_order = labels[first..]
                .iter()
                .copied()
                .take(unnamed)
                .eq((FIRST_UNNAMED..FIRST_UNNAMED + unnamed as Label).rev());
            let letters = labels.iter().filter(|&&label| label <= FIRST_UNNAMED);
            in_order.then(|| letters.map(|&label| label.try_into().unwrap_or(ELLIPSIS)).collect())
        };
        Some(Self { terms: [term(&labels[0])?, term(&labels[1])?, term(&labels[2])?] })
    }
}

pub fn is_unnamed(label: Label) -> bool {
    label >= FIRST_UNNAMED
}

/// The size that a label stands for.
pub fn size_of<D: Extent>(label: Label, labels: &[Labels; 3], shapes: [&[D]; 2]) -> Result<D> {
    let axes = labels[0].iter().zip(shapes[0]).chain(labels[1].iter().zip(shapes[1]));
    let mut sizes = axes.filter(|axis| *axis.0 == label).map(|axis| *axis.1);
    let first = sizes.next().unwrap_or(D::of(1));
    sizes.try_fold(first, |size, other| {
        let common = if is_unnamed(label) { size.broadcast(other) } else { size.merge(other) };
        let [a, b] = shapes;
        common.ok_or_else(|| {
            error!(InvalidArgument, "cannot multiply shapes {a:?} and {b:?}: {size:?} is not {other:?}")
        })
    })
}

pub fn result_shape<D: Extent>(labels: &[Labels; 3], shapes: [&[D]; 2]) -> Result<Dims<D>> {
    labels[2].iter().map(|&label| size_of(label, labels, shapes)).collect()
}

impl FromStr for Equation {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let invalid = |cause: &str| error!(InvalidArgument, "equation {text:?} {cause}");
        let (operands, result) = text.split_once("->").ok_or_else(|| invalid("has no arrow"))?;
        let (a, b) = operands.split_once(',').ok_or_else(|| invalid("must have two operands"))?;
        let terms = [a, b, result].map(|term| term.replace("...", ".").into_bytes());
        let is_valid = |term: &Vec<u8>| {
            term.iter()
                .filter(|letter| !letter.is_ascii_alphanumeric())
                .eq(term.iter().find(|&&letter| letter == ELLIPSIS))
        };
        if !terms.iter().all(is_valid) {
            return Err(invalid("may hold only letters, and one ellipsis in each term"));
        }
        if !terms[2]
            .iter()
            .all(|letter| *letter == ELLIPSIS || terms[0].contains(letter) || terms[1].contains(letter))
        {
            return Err(invalid("has a letter in its result that no operand has"));
        }
        Ok(Self { terms })
    }
}

impl fmt::Display for Equation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [a, b, result] =
            self.terms.each_ref().map(|term| String::from_utf8_lossy(term).replace('.', "..."));
        write!(f, "{a},{b}->{result}")
    }
}
