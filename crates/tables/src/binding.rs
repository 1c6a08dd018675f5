//! Which columns of one table feed which inputs.

use arrow_array::RecordBatch;
use ferroflow::TensorSpec;
use tensor::{DType, Result, Tensor, bail, ensure, error};

use crate::cells::{Flat, Spelling, Wanted, flatten};
use crate::images::Decoder;
use crate::{Plan, examples, normalized};

/// Columns are counted among those that are [`Binding::used`].
enum Source {
    /// One column with all of a row's values, or one for each of them.
    Columns(Vec<usize>),
    Examples(Vec<(String, DType, usize)>),
    Images(usize, Decoder),
    Default(Tensor),
}

pub struct Binding {
    sources: Vec<Source>,
    /// The places in the table of the columns that are read. The kept ones come first.
    pub used: Vec<usize>,
    /// For each of those, whether it is only ever read as `float32`.
    pub are_singles: Vec<bool>,
    pub spelling: Spelling,
    /// What the user may not have meant.
    pub notes: Vec<String>,
}

/// What a table may give to the only input, if no name matches.
#[derive(Clone, Copy, PartialEq)]
pub enum Guess {
    Nothing,
    /// All of its other columns, if they are as many as the input has numbers.
    InOrder,
    /// This column, which has whole files or records.
    Files(usize),
}

fn find(names: &[String], wanted: &str) -> Result<Option<usize>> {
    let (loose, matching) = (normalized(wanted), |test: &dyn Fn(&str) -> bool| {
        Vec::from_iter((0..names.len()).filter(|&at| test(&names[at])))
    });
    let exact = matching(&|name| name == wanted);
    match if exact.is_empty() {
        matching(&|name| !loose.is_empty() && normalized(name) == loose)
    } else {
        exact
    }[..]
    {
        [a, b, ..] => bail!("columns {} and {} both match {wanted:?}: rename one", a + 1, b + 1),
        ref found => Ok(found.first().copied()),
    }
}

pub fn listed(names: &[String]) -> String {
    const SHOWN: usize = 12;
    let rest = if names.len() > SHOWN { format!(" and {} more", names.len() - SHOWN) } else { String::new() };
    format!("{:?}{rest}", &names[..names.len().min(SHOWN)])
}

/// The sizes of one row.
pub fn row_dims(spec: &TensorSpec) -> Option<&[Option<usize>]> {
    spec.shape.dims().map(|dims| dims.get(usize::from(has_batch(spec))..).unwrap_or_default())
}

pub fn has_batch(spec: &TensorSpec) -> bool {
    spec.shape.dims().is_none_or(|dims| matches!(dims.first(), Some(None | Some(1))))
}

pub fn row_len(spec: &TensorSpec) -> Option<usize> {
    row_dims(spec)?.iter().try_fold(1_usize, |len, size| len.checked_mul((*size)?))
}

fn dtype_of(spec: &TensorSpec) -> Result<DType> {
    spec.dtype
        .map(DType::storage)
        .ok_or_else(|| error!(Unimplemented, "the type of input {:?} is not known", spec.name))
}

impl Binding {
    pub fn new(plan: &Plan, names: &[String], guess: Guess) -> Result<Self> {
        let mut this = Self {
            sources: Vec::new(),
            used: Vec::new(),
            are_singles: Vec::new(),
            spelling: Spelling::default(),
            notes: Vec::new(),
        };
        for name in &plan.settings.keep {
            this.used.push(required(names, name).map_err(|error| error.at("--keep"))?);
        }
        for spec in plan.function.inputs() {
            let source = this.source(plan, spec, names, guess)?;
            this.sources.push(source);
        }
        this.are_singles =
            Vec::from_iter((0..this.used.len()).map(|column| column >= plan.settings.keep.len()));
        for (source, spec) in this.sources.iter().zip(plan.function.inputs()) {
            let mut read_as = |column: usize, dtype| this.are_singles[column] &= dtype == Some(DType::F32);
            match source {
                Source::Columns(columns) => columns.iter().for_each(|&column| read_as(column, spec.dtype)),
                Source::Examples(features) => {
                    features.iter().for_each(|&(_, dtype, column)| read_as(column, Some(dtype)))
                }
                Source::Images(column, _) => read_as(*column, None),
                Source::Default(_) => {}
            }
        }
        Ok(this)
    }

    fn place(&mut self, column: usize) -> usize {
        self.used.iter().position(|&used| used == column).unwrap_or_else(|| {
            self.used.push(column);
            self.used.len() - 1
        })
    }

    fn columns(&mut self, columns: Vec<usize>) -> Source {
        Source::Columns(columns.into_iter().map(|column| self.place(column)).collect())
    }

    fn source(&mut self, plan: &Plan, spec: &TensorSpec, names: &[String], guess: Guess) -> Result<Source> {
        let (name, dtype, len) = (spec.name.trim_end_matches(":0"), dtype_of(spec)?, row_len(spec));
        let is_only =
            plan.function.inputs().iter().all(|other| other.name == spec.name || other.default.is_some());
        let given = plan.settings.columns.iter().find(|(input, _)| *input == spec.name || input == name);
        let named = match given {
            Some((_, columns)) => {
                Some(columns.iter().map(|column| required(names, column)).collect::<Result<_>>()?)
            }
            None => find(names, name)?.map(|column| vec![column]).or_else(|| numbered(names, name, len?)),
        };
        match (named, guess, &spec.default) {
            (_, Guess::Files(column), _) if is_only && dtype != DType::String => {
                return Ok(Source::Images(
                    self.place(column),
                    Decoder::new(spec, dtype, plan.settings.pixel_range)?,
                ));
            }
            (Some(columns), ..) => return Ok(self.columns(columns)),
            (_, Guess::Files(column), _) if is_only => return Ok(self.columns(vec![column])),
            (.., Some(default)) => return Ok(Source::Default(default.clone())),
            _ => {}
        }
        let (mut features, mut absent) = (Vec::new(), Vec::new());
        for (key, dtype) in plan.features.iter().filter(|_| is_only && dtype == DType::String) {
            match find(names, key)? {
                Some(column) => features.push((key.clone(), *dtype, self.place(column))),
                None => absent.push(key.clone()),
            }
        }
        if !features.is_empty() {
            self.notes.extend(
                (!absent.is_empty())
                    .then(|| format!("there are no columns for the features {}", listed(&absent))),
            );
            return Ok(Source::Examples(features));
        }
        let others = Vec::from_iter(
            (0..names.len())
                .filter(|column| !self.used.contains(column) && !names[*column].trim().is_empty()),
        );
        // Where only some are kept, one of those may be an identifier that stands in for a missing column.
        let all = if self.used.len() == names.len() { (0..names.len()).collect() } else { others };
        if guess == Guess::InOrder && is_only && dtype != DType::String && len == Some(all.len()) {
            let order = Vec::from_iter(all.iter().map(|&column| names[column].clone()));
            self.notes.push(format!("input {name:?} takes the columns {} in their order", listed(&order)));
            return Ok(self.columns(all));
        }
        let wanted = if absent.is_empty() {
            format!("input {spec}")
        } else {
            format!("any of the features {}", listed(&absent))
        };
        bail!(
            "no column matches {wanted}; the columns are {}. Name them with --columns {name}=A,B",
            listed(names)
        )
    }

    /// `batch` has the columns that are used.
    pub fn inputs(&self, specs: &[TensorSpec], batch: &RecordBatch) -> Result<Vec<Tensor>> {
        let (rows, name) = (batch.num_rows(), |column: usize| {
            format!("column {:?}", batch.schema_ref().field(column).name())
        });
        let flat = |column: usize, dtype, takes_lists, may_be_absent| {
            let wanted = Wanted { dtype, takes_lists, may_be_absent, spelling: self.spelling };
            flatten(batch.column(column), wanted).map_err(|error| error.at(name(column)))
        };
        let input = |(source, spec): (&Source, &TensorSpec)| match source {
            Source::Default(value) => Ok(value.clone()),
            Source::Images(column, decoder) => {
                decoder.decode(&flat(*column, DType::String, false, false)?.values)
            }
            Source::Examples(features) => {
                let features = features
                    .iter()
                    .map(|(key, dtype, column)| Ok((&**key, flat(*column, *dtype, true, true)?)));
                shaped(examples::build(&features.collect::<Result<Vec<_>>>()?, rows)?, spec, rows)
            }
            Source::Columns(columns) => {
                let takes_lists = columns.len() == 1 && row_dims(spec).is_some() && row_len(spec) != Some(1);
                let even = |&column: &usize| {
                    let own = flat(column, dtype_of(spec)?, takes_lists, false)?;
                    let is_even =
                        own.ends.is_none() || (1..rows).all(|row| own.range(row).len() == own.range(0).len());
                    ensure!(is_even, "{}: its rows differ in length", name(column));
                    Ok(own)
                };
                let values = side_by_side(columns.iter().map(even).collect::<Result<_>>()?, rows)?;
                shaped(values, spec, rows)
                    .map_err(|error| if let [only] = columns[..] { error.at(name(only)) } else { error })
            }
        };
        self.sources.iter().zip(specs).map(input).collect()
    }
}

fn required(names: &[String], name: &str) -> Result<usize> {
    find(names, name)?
        .ok_or_else(|| error!(NotFound, "there is no column {name:?}; the columns are {}", listed(names)))
}

/// Such as `x_0`, `x[1]` and `X2`, counted from 0 or from 1.
fn numbered(names: &[String], name: &str, len: usize) -> Option<Vec<usize>> {
    let stem = normalized(name);
    let number = |name| normalized(name).strip_prefix(&stem)?.trim_start_matches('_').parse::<usize>().ok();
    let mut found =
        Vec::from_iter(names.iter().enumerate().filter_map(|(column, name)| Some((number(name)?, column))));
    found.sort_unstable();
    let first = found.first()?.0.min(1);
    found
        .iter()
        .map(|pair| pair.0)
        .eq(first..first + len)
        .then(|| found.into_iter().map(|pair| pair.1).collect())
}

fn side_by_side(mut columns: Vec<Flat>, rows: usize) -> Result<Tensor> {
    fn copy<const N: usize>(from: &[u8], to: &mut [u8], stride: usize) {
        to.as_chunks_mut::<N>()
            .0
            .iter_mut()
            .step_by(stride)
            .zip(from.as_chunks().0)
            .for_each(|(to, from)| *to = *from);
    }
    if columns.len() == 1 {
        return Ok(columns.remove(0).values);
    }
    let (dtype, len) = (
        columns.first().map_or(DType::F32, |first| first.values.dtype()),
        columns.iter().map(|own| own.values.len()).sum(),
    );
    if dtype == DType::String {
        let strings =
            columns.iter().map(|own| Ok((own, own.values.indexed_strings()?))).collect::<Result<Vec<_>>>()?;
        let row = |row| {
            strings
                .iter()
                .flat_map(move |&(own, strings)| own.range(row).map(move |index| strings.get(index)))
        };
        return Tensor::from_strings(&[len], (0..rows).flat_map(row));
    }
    let (mut all, size, mut offset) = (Tensor::zeros(dtype, &[len])?, dtype.size(), 0);
    for column in columns.iter().filter(|_| len > 0) {
        let (from, to) = (column.values.bytes(), &mut all.bytes_mut()[offset..]);
        offset += from.len() / rows;
        match from.len() / rows {
            0 => {}
            4 if size == 4 => copy::<4>(from, to, len / rows),
            8 if size == 8 => copy::<8>(from, to, len / rows),
            width => from
                .chunks(width)
                .zip(to.chunks_mut(len / rows * size))
                .for_each(|(from, to)| to[..width].copy_from_slice(from)),
        }
    }
    Ok(all)
}

/// One open size of a row follows from the count of its values.
fn shaped(values: Tensor, spec: &TensorSpec, rows: usize) -> Result<Tensor> {
    let len = values.len() / rows;
    let dims = row_dims(spec).unwrap_or(if len == 1 { &[] } else { &[None] });
    let (known, open) =
        (dims.iter().flatten().product::<usize>(), dims.iter().filter(|size| size.is_none()).count());
    ensure!(open <= 1, Unimplemented, "a row of input {spec} has several open sizes");
    ensure!(
        len == known || open == 1 && len.is_multiple_of(known),
        "a row has {len} values, which do not suit input {spec}"
    );
    let sizes = dims.iter().map(|size| size.unwrap_or(len / known.max(1)));
    values.reshape(&Vec::from_iter(has_batch(spec).then_some(rows).into_iter().chain(sizes)))
}
