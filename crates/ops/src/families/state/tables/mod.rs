//! Hash tables: the ops that make, fill and read them.

mod buckets;
mod entries;
mod table;
mod text_file;

use std::sync::{Arc, OnceLock};

use ir::Value;
use kernels::{Isa, Threads};
use runtime::{Frame, Kernel, Resources};
use tensor::{DType, PartialShape, Result, Tensor, bail, ensure};

use self::buckets::Buckets;
pub(crate) use self::table::{Table, Vocabulary};
use super::files::{files, path};
use super::variables::procedures;
use super::{ANONYMOUS, resource_name};
use crate::framework::operand::require_rank;
use crate::{Bind, Builder, Declaration, Dim, Extent, Fact, Primitive, Values, Work};

op! {
    /// Names a table, which the first run makes. A dense one takes the keys that mark its unused buckets.
    primitive ff.TableHandle(markers: [key_dtype; N]) -> (table_handle: resource);
    attrs {
        container: String = String::new(),
        shared_name: String = ANONYMOUS.into(),
        key_dtype: DType,
        value_dtype: DType,
        is_mutable: bool,
        value_shape: PartialShape = PartialShape::known(&[]),
        initial_num_buckets: usize = 131_072,
        max_load_factor: f32 = 0.8,
    }
    effects: Read;
}

impl TableHandle {
    fn create(&self, frame: &Frame) -> Result<Tensor> {
        let mut table = Table::fixed(self.key_dtype, self.value_dtype);
        if self.is_mutable {
            let Some(value_shape) = self.value_shape.to_shape().filter(|shape| shape.len() <= 1) else {
                bail!("a table's values must be scalars or vectors, got shape {}", self.value_shape)
            };
            let markers = frame.inputs(0..frame.input_count());
            let buckets = || Buckets::new(self.initial_num_buckets, self.max_load_factor, &markers);
            let key_shape = markers.first().map_or(&[][..], |key| key.shape());
            table = table.into_mutable(
                key_shape,
                value_shape,
                (!markers.is_empty()).then(buckets).transpose()?,
            )?;
        }
        Tensor::from_object(DType::Resource, Arc::new(table))
    }
}

/// A named table's handle, once the table has been made.
#[derive(Default)]
struct Named(OnceLock<Tensor>);

/// What makes a table again as it is now.
pub struct Snapshot {
    /// The operands of the op that names it.
    pub markers: Vec<Tensor>,
    /// The keys and the values to import.
    pub entries: Vec<Tensor>,
}

/// `None` unless a table of this name has been made and can be read.
pub fn snapshot(resources: &Resources, name: &str) -> Result<Option<Snapshot>> {
    let named = resources.get_or_create(name, Named::default);
    let Some(handle) = named.0.get() else { return Ok(None) };
    let table = handle.object::<Table>()?;
    let Some(markers) = table.markers()? else { return Ok(None) };
    let export = LookupTableExportV2 { Tkeys: table.key_dtype, Tvalues: table.value_dtype };
    let export = export.bind(&Bind { isa: Isa::PORTABLE, operand_types: &[DType::Resource], resources })?;
    Ok(Some(Snapshot { markers, entries: export.evaluate(std::slice::from_ref(handle), 2, Threads::ONE)? }))
}

impl Primitive for TableHandle {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(0)
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let (key, value) = (self.key_dtype, self.value_dtype);
        let is_supported = matches!(key, DType::I32 | DType::I64 | DType::String) && value != DType::Resource;
        ensure!(is_supported, Unimplemented, "a table cannot map {key} to {value}");
        let Some(name) = resource_name(&self.container, &self.shared_name) else {
            return Ok(Kernel::new(move |frame| frame.finish(self.create(frame)?)));
        };
        let named = cx.resources.get_or_create(&name, Named::default);
        Ok(Kernel::new(move |frame| {
            let handle = match named.0.get() {
                Some(handle) => handle,
                None => self.create(frame).map(|new| named.0.get_or_init(|| new))?,
            };
            frame.finish(handle.clone())
        }))
    }
}

/// Declares the three ops that make one kind of table: with a reference, with a handle, and anonymously.
macro_rules! kinds {
    ($(
        $v1:ident $v1_inputs:tt, $v2:ident, $anonymous:ident $inputs:tt, $is_mutable:literal $attrs:tt;
    )*) => {$(
        kinds!(@named $v1 $v1_inputs (ref string) $is_mutable $attrs);
        kinds!(@named $v2 $inputs resource $is_mutable $attrs);
        kinds!(@op $anonymous $inputs resource $is_mutable $attrs);
    )*};
    (@named $name:ident $inputs:tt $handle:tt $is_mutable:literal { $($attrs:tt)* }) => {
        kinds!(@op $name $inputs $handle $is_mutable {
            container: String = String::new(), shared_name: String = String::new(), $($attrs)*
        });
    };
    (@op $name:ident $inputs:tt $handle:tt $is_mutable:literal { $($attrs:tt)* }) => {
        op! {
            composite tf.$name $inputs -> (table_handle: $handle);
            attrs { key_dtype: DType, value_dtype: DType, $($attrs)* }
            hints { use_node_name_sharing }
            effects: Read;
        }

        impl crate::Composite for $name {
            fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
                let mut attributes = self.write();
                attributes.set("is_mutable", ir::Attribute::Bool($is_mutable));
                b.build(&TableHandle::DEF, &attributes, operands)
            }
        }
    };
}

kinds! {
    HashTable(), HashTableV2, AnonymousHashTable(), false {};
    MutableHashTable(), MutableHashTableV2, AnonymousMutableHashTable(), true {};
    MutableHashTableOfTensors(), MutableHashTableOfTensorsV2, AnonymousMutableHashTableOfTensors(), true {
        value_shape: PartialShape = PartialShape::known(&[])
    };
    MutableDenseHashTable(empty_key: key_dtype), MutableDenseHashTableV2,
    AnonymousMutableDenseHashTable(empty_key: key_dtype, deleted_key: key_dtype), true {
        value_shape: PartialShape = PartialShape::known(&[]),
        initial_num_buckets: usize = 131_072,
        max_load_factor: f32 = 0.8
    };
}

/// The table whose handle is the first input.
fn table<'f>(frame: &'f Frame) -> Result<&'f Table> {
    frame.input(0).object()
}

op! {
    primitive tf.LookupTableFindV2(table_handle: resource, keys: Tin, default_value: Tout) -> (values: Tout);
    attrs {
        /// The shape of the table's values, once it is known that its keys are scalars.
        _value_shape: PartialShape = PartialShape::UNRANKED,
    }
    effects: Read;
}

impl Primitive for LookupTableFindV2 {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        let value_dims = self._value_shape.to_shape()?.into_iter().map(Dim::of);
        results[0].set_shape(operands[1].dims()?.iter().copied().chain(value_dims))
    }

    fn simplify(&self, b: &mut Builder, operands: &[Value]) -> Result<Option<Values>> {
        match b.producer::<TableHandle>(operands[0]) {
            Some((TableHandle { value_shape, .. }, markers))
                if value_shape != self._value_shape
                    && markers.iter().all(|&key| b.fact(key).rank() == Some(0)) =>
            {
                b.op_results(Self { _value_shape: value_shape }, operands).map(Some)
            }
            _ => Ok(None),
        }
    }

    fn work(&self, _: &[tensor::Shape], results: &[tensor::Shape]) -> Option<Work> {
        Work::scalar(results, 20)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| frame.finish(table(frame)?.find(frame, frame.input(1), frame.input(2))?)))
    }
}

op! {
    primitive tf.LookupTableSizeV2(table_handle: resource) -> (size: int64);
    effects: Read;
}

impl Primitive for LookupTableSizeV2 {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(0)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| frame.finish(Tensor::scalar(table(frame)?.len() as i64))))
    }
}

/// Implements primitives that have no shape rule and settle nothing when they are bound.
macro_rules! plain_kernels {
    ($($name:ident = |$op:pat_param, $frame:ident| $body:expr;)*) => {$(
        impl Primitive for $name {
            fn infer(&self, _: &[&Fact], _: &mut [Fact]) -> Option<()> {
                None
            }

            fn bind(self, _: &Bind) -> Result<Kernel> {
                let $op = self;
                Ok(Kernel::new(move |$frame| $body))
            }
        }
    )*};
}

op! {
    primitive tf.LookupTableExportV2(table_handle: resource) -> (keys: Tkeys, values: Tvalues);
    attrs { Tkeys: DType, Tvalues: DType }
    effects: Read;
}

op! {
    primitive tf.LookupTableImportV2(table_handle: resource, keys: Tin, values: Tout) -> ();
    effects: Write;
}

op! {
    primitive tf.InitializeTableV2(table_handle: resource, keys: Tkey, values: Tval) -> ();
    effects: Write;
}

op! {
    primitive tf.LookupTableInsertV2(table_handle: resource, keys: Tin, values: Tout) -> ();
    effects: Write;
}

op! {
    primitive tf.LookupTableRemoveV2(table_handle: resource, keys: Tin) -> ();
    effects: Write;
}

plain_kernels! {
    LookupTableExportV2 = |op, frame| {
        table(frame)?.check_types(op.Tkeys, op.Tvalues)?;
        let [keys, values] = table(frame)?.export(frame)?;
        frame.set(1, values);
        frame.finish(keys)
    };
    LookupTableImportV2 = |_, frame| {
        let values = frame.keep(2)?;
        table(frame)?.import(frame.input(1), values)
    };
    InitializeTableV2 = |_, frame| {
        let values = frame.keep(2)?;
        table(frame)?.is_initialized()?;
        table(frame)?.import(require_rank(frame.input(1), 1, "keys")?, values)
    };
    LookupTableInsertV2 = |_, frame| table(frame)?.insert(frame.input(1), frame.input(2));
    LookupTableRemoveV2 = |_, frame| table(frame)?.remove(frame, frame.input(1));
}

macro_rules! text_file_initializer {
    ($behavior:ident $name:ident $handle:tt) => {
        op! {
            /// A column's index may also be -1, for the line's number, or -2, for the whole line.
            $behavior tf.$name(table_handle: $handle, filename: string) -> ();
            attrs {
                key_index: i64,
                value_index: i64,
                vocab_size: i64 = -1,
                delimiter: String = "\t".into(),
                offset: i64 = 0,
            }
            effects: Write;
        }
    };
}

text_file_initializer!(primitive InitializeTableFromTextFileV2 resource);
text_file_initializer!(composite InitializeTableFromTextFile (ref string));

impl Primitive for InitializeTableFromTextFileV2 {
    fn infer(&self, _: &[&Fact], _: &mut [Fact]) -> Option<()> {
        None
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let files = files(cx.resources);
        Ok(Kernel::new(move |frame| {
            let (table, path) = (table(frame)?, path(require_rank(frame.input(1), 0, "filename")?)?);
            if table.is_initialized()? {
                return Ok(());
            }
            let columns = self.parse(&files.read(path)?, [table.key_dtype, table.value_dtype]);
            columns
                .and_then(|[keys, values]| table.import(&keys, values))
                .map_err(|error| error.at(path.display()))
        }))
    }
}

impl crate::Composite for InitializeTableFromTextFile {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        b.build(&InitializeTableFromTextFileV2::DEF, &self.write(), operands)
    }
}

procedures! {
    LookupTableFind(table_handle: (ref string), keys: Tin, default_value: Tout) -> (values: Tout) Read
        = |op, b| b.build(&LookupTableFindV2::DEF, &op.write(), &[table_handle, keys, default_value]);
    LookupTableSize(table_handle: (ref string)) -> (size: int64) Read
        = |_, b| b.op_results(LookupTableSizeV2 {}, &[table_handle]);
    LookupTableExport(table_handle: (ref string)) -> (keys: Tkeys, values: Tvalues) Read
        attrs { Tkeys: DType, Tvalues: DType }
        = |op, b| b.build(&LookupTableExportV2::DEF, &op.write(), &[table_handle]);
    LookupTableImport(table_handle: (ref string), keys: Tin, values: Tout) -> () Write
        = |_, b| b.op_results(LookupTableImportV2 {}, &[table_handle, keys, values]);
    LookupTableInsert(table_handle: (ref string), keys: Tin, values: Tout) -> () Write
        = |_, b| b.op_results(LookupTableInsertV2 {}, &[table_handle, keys, values]);
    InitializeTable(table_handle: (ref string), keys: Tkey, values: Tval) -> () Write
        = |_, b| b.op_results(InitializeTableV2 {}, &[table_handle, keys, values]);
}

family! {
    TableHandle, HashTable, HashTableV2, AnonymousHashTable, MutableHashTable, MutableHashTableV2,
    AnonymousMutableHashTable, MutableHashTableOfTensors, MutableHashTableOfTensorsV2,
    AnonymousMutableHashTableOfTensors, MutableDenseHashTable, MutableDenseHashTableV2,
    AnonymousMutableDenseHashTable, LookupTableFind, LookupTableFindV2, LookupTableSize, LookupTableSizeV2,
    LookupTableExport, LookupTableExportV2, LookupTableImport, LookupTableImportV2, LookupTableInsert,
    LookupTableInsertV2, LookupTableRemoveV2, InitializeTable, InitializeTableV2, InitializeTableFromTextFile,
    InitializeTableFromTextFileV2,
}
