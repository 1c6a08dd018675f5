//! `.tflite` files. The numbers of fields are those of `schema.fbs`, version 3.

mod flat;
mod sparsity;

use std::collections::HashMap;

use tensor::{DType, PartialShape, Result, Tensor, bail, element_count, ensure, error};

use self::flat::corrupt;
pub use self::flat::{File, Flex, Table};
pub use self::sparsity::{Level, Sparsity};

const INT4: u8 = 17;

pub struct Model<'a> {
    pub subgraphs: Vec<Subgraph<'a>>,
    /// Empty in older files.
    pub signatures: Vec<Signature>,
}

/// All indices of tensors are valid.
pub struct Subgraph<'a> {
    pub tensors: Vec<Declared>,
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
    pub operators: Vec<Operator<'a>>,
}

pub struct Signature {
    pub name: String,
    pub subgraph: usize,
    pub inputs: Vec<(String, usize)>,
    pub outputs: Vec<(String, usize)>,
}

pub struct Declared {
    pub name: String,
    pub dtype: DType,
    /// With 1 for each size that is open.
    pub dims: Vec<usize>,
    pub shape: PartialShape,
    pub quantization: Option<Quantization>,
    /// Dense, however it is stored.
    pub value: Option<Tensor>,
    /// Whether it is the state of a recurrent op.
    pub is_variable: bool,
}

/// `real = scale * (code - zero)`. Both have the shape that broadcasts with the codes.
#[derive(Clone, PartialEq)]
pub struct Quantization {
    pub scales: Tensor,
    pub zeros: Tensor,
}

pub struct Operator<'a> {
    pub code: i32,
    pub custom_code: String,
    pub inputs: Vec<Option<usize>>,
    pub outputs: Vec<usize>,
    pub options: Table<'a>,
    pub custom_options: &'a [u8],
}

pub fn dtype(code: u8) -> Result<DType> {
    use DType::*;
    let dtypes = [
        F32, F16, I32, U8, I64, String, Bool, I16, C64, I8, F64, C128, U64, Resource, Variant, U32, U16, I8,
        BF16,
    ];
    dtypes
        .get(usize::from(code))
        .copied()
        .ok_or_else(|| error!(Unimplemented, "TFLite's type {code} is not supported"))
}

fn sizes(numbers: Vec<i32>) -> Result<Vec<usize>> {
    numbers
        .into_iter()
        .map(|number| number.try_into().map_err(|_| error!(DataLoss, "a size or an index is {number}")))
        .collect()
}

fn index(number: i32, count: usize) -> Result<usize> {
    usize::try_from(number).ok().filter(|&index| index < count).ok_or_else(corrupt)
}

impl<'a> Model<'a> {
    pub fn read(file: &'a File<'a>) -> Result<Self> {
        ensure!(file.slice(4, 4)? == b"TFL3", DataLoss, "not a TFLite model: it lacks the mark TFL3");
        let root = file.root()?;
        let version: u32 = root.get(0)?;
        ensure!(version == 3, Unimplemented, "TFLite's schema version {version} is not supported");
        let mut reader =
            Reader { file, codes: root.tables(1)?, buffers: root.tables(4)?, values: HashMap::new() };
        let subgraphs =
            root.tables(2)?.into_iter().map(|table| reader.subgraph(table)).collect::<Result<Vec<_>>>()?;
        ensure!(!subgraphs.is_empty(), DataLoss, "the model has no subgraph");
        let signature = |table: Table| {
            let subgraph = index(table.get(4)?, subgraphs.len())?;
            let port =
                |port: Table| Ok((port.text(0)?, index(port.get(1)?, subgraphs[subgraph].tensors.len())?));
            let ports = |slot| table.tables(slot)?.into_iter().map(port).collect::<Result<_>>();
            Ok(Signature { name: table.text(2)?, subgraph, inputs: ports(0)?, outputs: ports(1)? })
        };
        Ok(Self { signatures: root.tables(7)?.into_iter().map(signature).collect::<Result<_>>()?, subgraphs })
    }
}

struct Reader<'a> {
    file: &'a File<'a>,
    codes: Vec<Table<'a>>,
    buffers: Vec<Table<'a>>,
    /// By buffer and type, since signatures share their weights.
    values: HashMap<(usize, u8), Tensor>,
}

impl<'a> Reader<'a> {
    fn subgraph(&mut self, table: Table<'a>) -> Result<Subgraph<'a>> {
        let tensor = |tensor: Table| {
            let name = tensor.text(3)?;
            self.tensor(tensor, &name).map_err(|error| error.at(format_args!("tensor {name:?}")))
        };
        let tensors = table.tables(0)?.into_iter().map(tensor).collect::<Result<Vec<_>>>()?;
        let indices = |table: Table, slot| {
            table.vector(slot)?.into_iter().map(|number| index(number, tensors.len())).collect::<Result<_>>()
        };
        let operator = |operator: Table<'a>| {
            let code = self.codes[index(operator.get(0)?, self.codes.len())?];
            let input = |number| (number != -1).then(|| index(number, tensors.len())).transpose();
            let options = operator.table(4)?;
            Ok(Operator {
                code: code.get::<i32>(3)?.max(code.get::<i8>(0)?.into()),
                custom_code: code.text(1)?,
                inputs: operator.vector(1)?.into_iter().map(input).collect::<Result<_>>()?,
                outputs: indices(operator, 2)?,
                options: if options.exists() { options } else { operator.table(12)? },
                custom_options: self.data(operator, [5, 9, 10])?,
            })
        };
        let operators = table.tables(3)?.into_iter().map(operator).collect::<Result<_>>()?;
        Ok(Subgraph { inputs: indices(table, 1)?, outputs: indices(table, 2)?, operators, tensors })
    }

    /// In a model of over 2 GiB, bytes lie after the flatbuffer.
    fn data(&self, table: Table<'a>, [inline, offset, size]: [usize; 3]) -> Result<&'a [u8]> {
        match table.get::<u64>(offset)? {
            0 | 1 => table.bytes(inline, 1),
            offset => self.file.slice(offset as usize, table.get::<u64>(size)? as usize),
        }
    }

    fn tensor(&mut self, table: Table, name: &str) -> Result<Declared> {
        let (code, dims, stated) = (table.get(1)?, sizes(table.vector(0)?)?, table.vector::<i32>(7)?);
        let (dtype, count) = (dtype(code)?, element_count(&dims)?);
        let shape = match &stated[..] {
            [] if dims.is_empty() && !table.flag(8)? => PartialShape::UNRANKED,
            [] => PartialShape::known(&dims),
            _ => stated.iter().map(|&size| size.try_into().ok()).collect(),
        };
        let (is_variable, sparsity) = (table.flag(5)?, table.table(6)?);
        let value = match (self.values(table.get(2)?, code)?, sparsity.exists()) {
            _ if is_variable => None,
            (values, true) => Some(read_sparsity(sparsity)?.decode(&values, &dims)?),
            (values, _) if values.is_empty() && count > 0 => None,
            (values, _) => {
                let spare = usize::from(code == INT4) * (count % 2);
                ensure!(
                    values.len() == count + spare,
                    DataLoss,
                    "{} values do not fill shape {dims:?}",
                    values.len()
                );
                Some(values.subrange(0, &dims)?)
            }
        };
        let quantization = read_quantization(table.table(4)?, dtype, &dims)?;
        Ok(Declared { name: name.into(), dtype, dims, shape, quantization, value, is_variable })
    }

    /// The elements of a buffer, as a vector.
    fn values(&mut self, buffer: i32, code: u8) -> Result<Tensor> {
        let (dtype, buffer) = (dtype(code)?, index(buffer, self.buffers.len().max(1))?);
        if let Some(known) = self.values.get(&(buffer, code)) {
            return Ok(known.clone());
        }
        let bytes = self.data(self.buffers.get(buffer).copied().unwrap_or_default(), [0, 1, 2])?;
        let values = match dtype {
            _ if bytes.is_empty() => Tensor::zeros(dtype, &[0])?,
            _ if code == INT4 => {
                let halves =
                    Vec::from_iter(bytes.iter().flat_map(|&byte| [(byte << 4) as i8 >> 4, byte as i8 >> 4]));
                Tensor::new(&[halves.len()], &halves)?
            }
            DType::String => {
                strings(bytes).ok_or_else(corrupt).and_then(|all| Tensor::from_strings(&[all.len()], all))?
            }
            DType::Resource | DType::Variant => {
                bail!(Unimplemented, "a constant of type {dtype} is not supported")
            }
            _ => Tensor::from_bytes(dtype, &[bytes.len() / dtype.size()], bytes)?,
        };
        Ok(self.values.entry((buffer, code)).or_insert(values).clone())
    }
}

/// A count, the offset of each string and of the end, and the text.
fn strings(bytes: &[u8]) -> Option<Vec<&[u8]>> {
    let (count, offsets) = bytes.as_chunks().0.split_first()?;
    let offsets = offsets.get(..=u32::from_le_bytes(*count) as usize)?;
    let string = |&[start, end]: &[_; 2]| {
        bytes.get(u32::from_le_bytes(start) as usize..u32::from_le_bytes(end) as usize)
    };
    offsets.array_windows().map(string).collect()
}

fn read_quantization(table: Table, dtype: DType, dims: &[usize]) -> Result<Option<Quantization>> {
    ensure!(!table.flag(4)?, Unimplemented, "custom and blockwise quantization are not supported");
    let (scales, mut zeros) = (table.vector::<f32>(2)?, table.vector::<i64>(3)?);
    // Older converters give indices and shapes a scale of zero.
    if scales.is_empty() || !dtype.is_integer() || dtype.size() >= 4 && scales == [0.0] {
        return Ok(None);
    }
    if let Some(scale) = scales.iter().find(|scale| !(**scale > 0.0 && scale.is_finite())) {
        bail!("scales must be positive and finite, got {scale}");
    }
    if zeros.len() <= 1 {
        zeros = vec![zeros.first().copied().unwrap_or(0); scales.len()];
    }
    // Some converters give a bias the axis of its filter.
    let axis = if dims.len() == 1 { 0 } else { table.get::<u32>(6)? as usize };
    let shape = match scales.len() {
        1 => Vec::new(),
        count if dims.get(axis) == Some(&count) => [vec![count], vec![1; dims.len() - axis - 1]].concat(),
        count => bail!("{count} scales do not suit axis {axis} of shape {dims:?}"),
    };
    let in_range = Tensor::new(&shape, &zeros).and_then(|zeros| crate::convert(zeros, dtype));
    let zeros = in_range
        .and_then(|zeros| crate::convert(zeros, DType::I32))
        .map_err(|error| error.at("its zero points"))?;
    Ok(Some(Quantization { scales: Tensor::new(&shape, &scales)?, zeros }))
}

fn read_sparsity(table: Table) -> Result<Sparsity> {
    let indices = |level: Table, slot: usize| {
        let vector = level.table(slot + 1)?;
        match level.get::<u8>(slot)? {
            1 => sizes(vector.vector(0)?),
            2 => Ok(vector.vector::<u16>(0)?.into_iter().map(usize::from).collect()),
            3 => Ok(vector.vector::<u8>(0)?.into_iter().map(usize::from).collect()),
            _ => Err(corrupt()),
        }
    };
    let level = |level: Table| match level.get::<u8>(0)? {
        0 => Ok(Level::Dense(level.get::<u32>(1)? as usize)),
        1 => Ok(Level::Sparse { segments: indices(level, 2)?, indices: indices(level, 4)? }),
        _ => Err(corrupt()),
    };
    Ok(Sparsity {
        traversal_order: sizes(table.vector(0)?)?,
        block_map: sizes(table.vector(1)?)?,
        levels: table.tables(2)?.into_iter().map(level).collect::<Result<_>>()?,
    })
}
