//! Reads the body of a predict request.

use ferroflow::TensorSpec;
use formats::proto::DataType;
use tensor::{
    Code, DType, Error, MAX_RANK, Result, Shape, StringsBuilder, Tensor, bail, bf16, ensure, error, f16,
};

use super::number::Number;
use super::scanner::{Scanner, signature_name};
use crate::limits::Ticket;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layout {
    /// `instances`, answered by `predictions`.
    Rows,
    /// `inputs`, answered by `outputs`.
    Columns,
}

/// The name of the signature, the layout and the arguments. `inputs_of` gives a signature's inputs by name.
///
/// Faults are told in upstream's order: of the syntax, of the signature, of the tensors. A sound request is
/// still read in one pass, unless it names a signature after its tensors.
pub fn read_predict<'s>(
    text: &[u8],
    inputs_of: impl Fn(&str) -> Result<&'s [TensorSpec]>,
    ticket: &mut Ticket,
) -> Result<(String, Layout, Vec<Tensor>)> {
    let (mut name, mut rows, mut columns, mut early) = (None, None, None, None);
    let whole = Scanner::request(text, |key, value| {
        let (layout, place) = match key {
            b"signature_name" => return name = name.or(Some(*value)),
            b"instances" => (Layout::Rows, &mut rows),
            b"inputs" => (Layout::Columns, &mut columns),
            _ => return,
        };
        let mut ahead = *place.get_or_insert(*value);
        if let (None, Ok(assumed)) = (&early, signature_name(ahead, name)) {
            let tensors =
                inputs_of(&assumed).and_then(|specs| read_tensors(layout, &mut ahead, specs, ticket));
            *value = if tensors.is_ok() { ahead } else { *value };
            early = Some((assumed, tensors));
        }
    })?;
    let name = signature_name(whole, name)?;
    let specs = inputs_of(&name)?;
    ensure!(
        !specs.is_empty(),
        "Failed to get input map for signature: {}",
        if name.is_empty() { "DEFAULT" } else { &name }
    );
    let (layout, mut value) = match (rows, columns) {
        (Some(rows), None) => (Layout::Rows, rows),
        (None, Some(columns)) => (Layout::Columns, columns),
        (None, None) => bail!("Missing 'inputs' or 'instances' key"),
        _ => {
            return Err(whole.fault(
                "Not formatted correctly expecting only one of 'inputs' or 'instances' keys to exist ",
            ));
        }
    };
    let tensors = match early
        .filter(|(assumed, _)| inputs_of(assumed).is_ok_and(|assumed| std::ptr::eq(assumed, specs)))
    {
        Some((_, tensors)) => tensors?,
        None => read_tensors(layout, &mut value, specs, ticket)?,
    };
    Ok((name, layout, tensors))
}

fn read_tensors(
    layout: Layout,
    value: &mut Scanner,
    specs: &[TensorSpec],
    ticket: &mut Ticket,
) -> Result<Vec<Tensor>> {
    let mut columns = specs.iter().enumerate().map(Column::new).collect::<Result<Vec<_>>>()?;
    ensure!(!columns.is_empty(), "the signature has no inputs");
    columns.sort_unstable_by_key(|column| column.name);
    let rows = match layout {
        Layout::Rows => Some(read_rows(value, &mut columns, ticket)?),
        Layout::Columns => read_columns(value, &mut columns, ticket).map(|()| None)?,
    };
    columns.sort_unstable_by_key(|column| column.place);
    columns.into_iter().map(|column| column.finish(rows)).collect()
}

/// The columns are in order of name.
fn find<'c, 's>(columns: &'c mut [Column<'s>], key: &[u8]) -> Option<&'c mut Column<'s>> {
    columns.binary_search_by(|column| column.name.as_bytes().cmp(key)).ok().map(|index| &mut columns[index])
}

fn read_columns(value: &mut Scanner, columns: &mut [Column], ticket: &mut Ticket) -> Result<()> {
    if !value.is_at_record() {
        let [only] = columns else {
            bail!(
                "inputs is a plain value/list, but expecting an object as multiple input tensors required as per tensorinfo_map"
            )
        };
        return only.read(value, ticket);
    }
    value.members(|key, value| match find(columns, key).filter(|column| column.values == 0) {
        Some(column) => column.read(value, ticket),
        None => value.skip(),
    })?;
    let missing = columns.iter().find(|column| column.values == 0);
    missing.map_or(Ok(()), |column| bail!("Missing named input: {} in 'inputs' object.", column.name))
}

fn read_rows(value: &mut Scanner, columns: &mut [Column], ticket: &mut Ticket) -> Result<usize> {
    let (whole, mut are_records) = (*value, false);
    if value.peek() != b'[' {
        return Err(whole.fault("Expecting 'instances' to be an list/array"));
    }
    let rows = value.items(|row, item| {
        let (start, is_record) = (*item, item.is_at_record());
        are_records |= row == 0 && is_record;
        let failed = |key: &str, cause: Error| match cause.code() {
            Code::ResourceExhausted | Code::Unavailable => cause,
            _ => error!(
                InvalidArgument,
                "Failed to process element: {row}{key} of 'instances' list. Error: INVALID_ARGUMENT: {}",
                cause.message()
            ),
        };
        match (are_records, is_record, &mut *columns) {
            (true, true, _) => {}
            (false, false, [only]) => return only.read(item, ticket).map_err(|cause| failed("", cause)),
            (false, false, _) => bail!(
                "instances is a plain list, but expecting list of objects as multiple input tensors required as per tensorinfo_map"
            ),
            (true, false, _) => bail!("Expecting object but got list at item {row} of input list"),
            (false, true, _) => bail!("Expecting value/list but got object at item {row} of input list"),
        }
        item.members(|key, value| {
            let name = || String::from_utf8_lossy(key);
            let column = find(columns, key).ok_or_else(|| error!(InvalidArgument, "JSON object: does not have named input: {}", name()));
            column.and_then(|column| column.read(value, ticket)).map_err(|cause| failed(&format!(" key: {}", name()), cause))
        })?;
        ensure!(
            columns.iter().all(|column| column.values == row + 1),
            "Failed to process element: {row} of 'instances' list. JSON object: {} keys must be equal to: {}",
            start.quote(),
            Vec::from_iter(columns.iter().map(|column| column.name)).join(",")
        );
        Ok(())
    })?;
    if rows == 0 { Err(whole.fault("No values in 'instances' array")) } else { Ok(rows) }
}

/// One input, as far as it has been read.
struct Column<'s> {
    name: &'s str,
    /// Among the signature's inputs.
    place: usize,
    dtype: DType,
    /// How many values it has been given: one, or one for each row.
    values: usize,
    /// That of each value. A size is unknown until the first list at its level has ended.
    shape: Vec<Option<usize>>,
    /// The bytes of numbers go into its text too.
    data: StringsBuilder,
    /// The bytes of data that have been charged for.
    paid: usize,
}

impl<'s> Column<'s> {
    fn new((place, spec): (usize, &'s TensorSpec)) -> Result<Self> {
        let dtype = spec
            .dtype
            .ok_or_else(|| error!(Unimplemented, "input {:?} has a type that is not supported", spec.name))?;
        Ok(Self {
            name: &spec.name,
            place,
            dtype,
            values: 0,
            shape: Vec::new(),
            data: StringsBuilder::default(),
            paid: 0,
        })
    }

    fn read(&mut self, value: &mut Scanner, ticket: &mut Ticket) -> Result<()> {
        if self.values == 0 {
            let rank = value.depth(MAX_RANK + 1);
            ensure!(rank <= MAX_RANK, "Encountered lists nested more than {MAX_RANK} deep");
            self.shape = vec![None; rank];
        }
        self.values += 1;
        let small = |number: Number| number.to_integer::<i32>();
        match self.dtype {
            DType::F32 => self.numbers(value, ticket, |number| Some(number.to_f32())),
            DType::F64 => self.numbers(value, ticket, |number| Some(number.to_f64())),
            DType::F16 => self.numbers(value, ticket, |number| Some(f16::from_f64(number.to_f64()))),
            DType::BF16 => self.numbers(value, ticket, |number| Some(bf16::from_f64(number.to_f64()))),
            // As upstream, these wrap.
            DType::I8 | DType::U8 => self.numbers(value, ticket, |number| Some(small(number)? as u8)),
            DType::I16 | DType::U16 => self.numbers(value, ticket, |number| Some(small(number)? as u16)),
            DType::I32 => self.numbers(value, ticket, small),
            DType::I64 => self.numbers(value, ticket, |number| number.to_integer::<i64>()),
            DType::U32 => self.numbers(value, ticket, |number| number.to_integer::<u32>()),
            DType::U64 => self.numbers(value, ticket, |number| number.to_integer::<u64>()),
            DType::Bool => self.nested(
                0,
                value,
                ticket,
                #[inline(always)]
                |leaf, data| Ok(leaf.boolean().map(|truth| data.text.push(truth.into())).is_some()),
            ),
            DType::String => self.nested(
                0,
                value,
                ticket,
                #[inline(always)]
                |leaf, data| Ok(leaf.bytes(&mut data.text)?.then(|| data.end_string()).is_some()),
            ),
            dtype => bail!(
                Unimplemented,
                "Conversion of JSON Value: {} to type: {}",
                value.quote(),
                type_name(dtype)
            ),
        }
    }

    fn numbers<T: bytemuck::Pod>(
        &mut self,
        value: &mut Scanner,
        ticket: &mut Ticket,
        convert: impl Fn(Number) -> Option<T> + Copy,
    ) -> Result<()> {
        self.nested(
            0,
            value,
            ticket,
            #[inline(always)]
            |leaf, data| {
                Ok(leaf
                    .number(convert)
                    .map(|number| data.text.extend_from_slice(bytemuck::bytes_of(&number)))
                    .is_some())
            },
        )
    }

    /// `read` takes an element, or says that what comes next is none.
    fn nested(
        &mut self,
        level: usize,
        value: &mut Scanner,
        ticket: &mut Ticket,
        read: impl Fn(&mut Scanner, &mut StringsBuilder) -> Result<bool> + Copy,
    ) -> Result<()> {
        let rank = self.shape.len();
        let size = match rank - level {
            0 => return self.leaf(value, ticket, read),
            _ if value.peek() != b'[' => {
                return Err(value.fault(format_args!(
                    "found at incorrect level: {} in the JSON DOM. Expected at level: {rank}",
                    level + 1
                )));
            }
            1 => {
                // A copy can stay in registers.
                let mut copy = *value;
                let size = copy.items(
                    #[inline(always)]
                    |_, item| self.leaf(item, ticket, read),
                )?;
                *value = copy;
                size
            }
            _ => value.items(|_, item| self.nested(level + 1, item, ticket, read))?,
        };
        let expected = *self.shape[level].get_or_insert(size);
        ensure!(
            size == expected,
            "Encountered list at unexpected size: {size} at level: {level} expected size: {expected}"
        );
        Ok(())
    }

    #[inline(always)]
    fn leaf(
        &mut self,
        value: &mut Scanner,
        ticket: &mut Ticket,
        read: impl Fn(&mut Scanner, &mut StringsBuilder) -> Result<bool> + Copy,
    ) -> Result<()> {
        if !read(value, &mut self.data)? {
            return Err(self.mismatch(*value));
        }
        if self.data.bytes() > self.paid { self.pay(ticket) } else { Ok(()) }
    }

    /// Buffers double, and the spans of strings are copied once more. A single string is no larger than the body.
    #[cold]
    fn pay(&mut self, ticket: &mut Ticket) -> Result<()> {
        ticket.limits().check_size("the size of the request's tensors", self.data.bytes())?;
        let more = self.data.bytes() / 4 * 5 + 256 - self.paid;
        self.paid += more;
        ticket.charge(if self.dtype == DType::String { 2 * more } else { more / 2 * 3 })
    }

    #[cold]
    fn mismatch(&self, value: Scanner) -> Error {
        let rank = self.shape.len();
        match value.kind() {
            "Array" => {
                error!(InvalidArgument, "Encountered list at unexpected level: {rank} expected < {rank}")
            }
            "Object" if self.dtype == DType::String => value.fault("not formatted correctly for base64 data"),
            kind => {
                value.fault(format_args!("Type: {kind} is not of expected type: {}", type_name(self.dtype)))
            }
        }
    }

    fn finish(self, rows: Option<usize>) -> Result<Tensor> {
        let shape: Shape = rows.into_iter().chain(self.shape.into_iter().flatten()).collect();
        match self.dtype {
            DType::String => self.data.finish(&shape),
            dtype => Tensor::from_owner(dtype, &shape, self.data.text),
        }
    }
}

/// As TensorFlow's C++ spells it, such as `float`.
pub fn type_name(dtype: DType) -> String {
    DataType::try_from(dtype as i32)
        .unwrap_or_default()
        .as_str_name()
        .trim_start_matches("DT_")
        .to_lowercase()
}
