//! Reads MLIR's bytecode of VHLO, the versioned form of StableHLO, and gives its ops their StableHLO names.

use tensor::{Result, ensure};

use super::entries::{Entries, Entry};
use super::properties;
use super::reader::{Reader, corrupt, item};
use crate::{Attribute, Block, Location, MAX_NESTING, Module, Name, Op, OpData, Value};

pub const MAGIC: &[u8] = b"ML\xefR";

/// The newest StableHLO whose ops [`properties`] lists.
const NEWEST: [u64; 2] = [1, 20];

/// The versions of the format in which each feature came.
const DIALECT_VERSIONS: usize = 1;
const REGION_SECTIONS: usize = 2;
const USE_ORDERS: usize = 3;
const OPTIONAL_LOCATIONS: usize = 4;
const PROPERTIES: usize = 5;
const NEWEST_FORMAT: usize = 6;

/// The numbers of the sections.
const STRINGS: usize = 0;
const DIALECTS: usize = 1;
const ENTRIES: usize = 2;
const ENTRY_SIZES: usize = 3;
const OPS: usize = 4;
const OP_PROPERTIES: usize = 8;

/// What an op has.
const HAS_ATTRIBUTES: u8 = 1;
const HAS_RESULTS: u8 = 2;
const HAS_OPERANDS: u8 = 4;
const HAS_SUCCESSORS: u8 = 8;
const HAS_REGIONS: u8 = 16;
const HAS_USE_ORDERS: u8 = 32;
const HAS_PROPERTIES: u8 = 64;

#[derive(Default)]
struct File<'a> {
    version: usize,
    entries: Entries<'a>,
    /// Each with its dialect.
    op_names: Vec<(&'a str, &'a str)>,
    properties: Vec<&'a [u8]>,
    module: Module,
}

/// `bytes` follow the magic.
pub fn read(bytes: &[u8]) -> Result<Module> {
    let mut from = Reader(bytes);
    let version = from.index()?;
    let producer = from.bytes(memchr::memchr(0, from.0).map_or(usize::MAX, |end| end + 1))?;
    let producer = String::from_utf8_lossy(&producer[..(producer.len() - 1).min(64)]);
    let release = producer.strip_prefix("StableHLO_v").into_iter().flat_map(|release| release.split('.'));
    let [major, minor] = NEWEST;
    ensure!(
        version <= NEWEST_FORMAT && release.take(2).map(|part| part.parse().unwrap_or(0)).le(NEWEST),
        Unimplemented,
        "the bytecode is from {producer:?}, in format {version}, and this release reads up to StableHLO \
         {major}.{minor}, in format {NEWEST_FORMAT}"
    );
    File { version, ..File::default() }
        .read(from)
        .map_err(|error| error.at(format_args!("a module from {producer:?}")))
}

impl<'a> File<'a> {
    fn read(mut self, mut from: Reader<'a>) -> Result<Module> {
        let mut sections = [Reader::default(); OP_PROPERTIES + 1];
        while !from.0.is_empty() {
            let (id, section) = from.section()?;
            *sections.get_mut(id).ok_or_else(|| corrupt(format_args!("it has a section {id}")))? = section;
        }
        for len in sections[STRINGS].list(Reader::index)?.into_iter().rev() {
            let string = sections[STRINGS].bytes(len)?;
            self.entries.strings.push(string.strip_suffix(&[0]).unwrap_or(string));
        }
        let dialects = self.dialects(sections[DIALECTS])?;
        self.locate_entries(&dialects, sections[ENTRY_SIZES], sections[ENTRIES])?;
        if self.version >= PROPERTIES {
            self.properties = sections[OP_PROPERTIES].list(Reader::blob)?;
        }
        let top = self.block(&mut sections[OPS], &mut Vec::new(), 0, 0)?;
        let (module, not_one) = (&mut self.module, || corrupt("it does not hold one module"));
        let &[root] = &module[top].ops[..] else { return Err(not_one()) };
        let (&[region], body) = (&module[root].regions[..], module.body()) else { return Err(not_one()) };
        module[body].ops = std::mem::take(&mut module[region].ops);
        Ok(self.module)
    }

    fn dialects(&mut self, mut from: Reader<'a>) -> Result<Vec<&'a str>> {
        let dialects = from.list(|from| {
            let (name, has_version) =
                if self.version < DIALECT_VERSIONS { (from.index()?, false) } else { from.flagged()? };
            if has_version {
                from.section()?;
            }
            self.entries.string(name)
        })?;
        if self.version >= OPTIONAL_LOCATIONS {
            from.index()?;
        }
        while !from.0.is_empty() {
            let dialect = item(&dialects, from.index()?, "dialect")?;
            for name in from.list(Reader::index)? {
                self.op_names
                    .push((dialect, self.entries.string(name >> usize::from(self.version >= PROPERTIES))?));
            }
        }
        Ok(dialects)
    }

    fn locate_entries(
        &mut self,
        dialects: &[&'a str],
        mut sizes: Reader,
        mut data: Reader<'a>,
    ) -> Result<()> {
        let (attributes, _types) = (sizes.count()?, sizes.count()?);
        while !sizes.0.is_empty() {
            let dialect = item(dialects, sizes.index()?, "dialect")?;
            for (len, is_encoded) in sizes.list(Reader::flagged)? {
                let entry =
                    Entry { dialect: if is_encoded { dialect } else { "" }, bytes: Reader(data.bytes(len)?) };
                match self.entries.attributes.len() < attributes {
                    true => self.entries.attributes.push((entry, None)),
                    false => self.entries.types.push((entry, None)),
                }
            }
        }
        Ok(())
    }

    /// `scope` has a place for each value of the regions that are open, and those of this one start at `next`.
    fn block(
        &mut self,
        from: &mut Reader,
        scope: &mut Vec<Option<Value>>,
        mut next: usize,
        depth: usize,
    ) -> Result<Block> {
        ensure!(depth < MAX_NESTING, ResourceExhausted, "nesting is deeper than the limit of {MAX_NESTING}");
        let ((count, has_arguments), mut types) = (from.flagged()?, Vec::new());
        if has_arguments {
            types = from.list(|from| {
                let (ty, has_location) =
                    if self.version < OPTIONAL_LOCATIONS { (from.index()?, true) } else { from.flagged()? };
                if has_location {
                    from.index()?;
                }
                self.entries.type_at(ty)
            })?;
            if self.version >= USE_ORDERS && from.byte()? != 0 {
                skip_use_orders(from, types.len())?;
            }
        }
        let block = self.module.add_block(types);
        let mut define = |scope: &mut Vec<_>, values: &[Value]| {
            let places = scope
                .get_mut(next..next + values.len())
                .ok_or_else(|| corrupt("a region has too many values"))?;
            places.iter_mut().zip(values).for_each(|(place, &value)| *place = Some(value));
            next += values.len();
            Result::<_>::Ok(())
        };
        define(scope, &self.module[block].arguments)?;
        for _ in 0..count {
            let op = self.op(from, scope, depth)?;
            define(scope, &self.module[op].results)?;
            self.module[block].ops.push(op);
        }
        Ok(block)
    }

    fn op(&mut self, from: &mut Reader, scope: &mut Vec<Option<Value>>, depth: usize) -> Result<Op> {
        let ((dialect, versioned), mask) = (item(&self.op_names, from.index()?, "op")?, from.byte()?);
        let mut data = OpData { name: op_name(dialect, versioned), ..OpData::default() };
        if let Some(name) = self.entries.attribute(from)?.as_str() {
            data.location = Location::Node { op: data.name.clone(), name: name.into() };
        }
        if mask & HAS_ATTRIBUTES != 0 {
            let Attribute::Dictionary(attributes) = self.entries.attribute(from)? else {
                return Err(corrupt("an op's attributes are no dictionary"));
            };
            data.attributes = attributes;
        }
        if mask & HAS_PROPERTIES != 0 {
            let mut values = Reader(item(&self.properties, from.index()?, "list of properties")?);
            for name in properties::names(versioned).split_whitespace() {
                data.attributes.set(name, self.entries.attribute(&mut values)?);
            }
        }
        let results =
            if mask & HAS_RESULTS != 0 { from.list(|from| self.entries.ty(from))? } else { Vec::new() };
        if mask & HAS_OPERANDS != 0 {
            let undefined = || corrupt("a value is used before it is defined");
            data.operands =
                from.list(|from| item(scope, from.index()?, "value")?.ok_or_else(undefined))?.into();
        }
        ensure!(mask & HAS_SUCCESSORS == 0, Unimplemented, "a region may have only one block");
        if mask & HAS_USE_ORDERS != 0 {
            skip_use_orders(from, results.len())?;
        }
        if mask & HAS_REGIONS != 0 {
            let ((count, is_isolated), mut own_scope, mut own_section) =
                (from.flagged()?, Vec::new(), Reader::default());
            let has_section = is_isolated && self.version >= REGION_SECTIONS;
            if has_section {
                own_section = from.section()?.1;
            }
            let (from, scope) = (
                if has_section { &mut own_section } else { from },
                if is_isolated { &mut own_scope } else { scope },
            );
            for _ in 0..count {
                data.regions.extend(self.region(from, scope, depth + 1)?);
            }
        }
        Ok(self.module.add_op(data, results))
    }

    fn region(
        &mut self,
        from: &mut Reader,
        scope: &mut Vec<Option<Value>>,
        depth: usize,
    ) -> Result<Option<Block>> {
        let blocks = from.index()?;
        ensure!(blocks <= 1, Unimplemented, "a region may have only one block");
        if blocks == 0 {
            return Ok(None);
        }
        let first = scope.len();
        scope.resize(first + from.count()?, None);
        let block = self.block(from, scope, first, depth)?;
        scope.truncate(first);
        Ok(Some(block))
    }
}

fn op_name(dialect: &str, versioned: &str) -> Name {
    match versioned.rsplit_once("_v").filter(|_| dialect == "vhlo") {
        Some((name @ ("func" | "call"), _)) => format!("func.{name}"),
        Some((name, _)) => format!("stablehlo.{name}"),
        None => format!("{dialect}.{versioned}"),
    }
    .into()
}

/// The order in which a value's uses are listed means nothing here.
fn skip_use_orders(from: &mut Reader, values: usize) -> Result<()> {
    for _ in 0..if values > 1 { from.count()? } else { 1 } {
        if values > 1 {
            from.index()?;
        }
        (0..from.flagged()?.0).try_for_each(|_| from.index().map(drop))?;
    }
    Ok(())
}
