//! The parts of the C++ class that depend on the model.

use std::collections::HashSet;
use std::str::FromStr;

use ferroflow::{DType, Interface, Model, Result, TensorSpec};
use tensor::{bail, error};

use super::{is_identifier, literal};

/// With its namespaces.
#[derive(Clone)]
pub struct ClassName(Vec<String>);

impl FromStr for ClassName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = Vec::from_iter(text.trim_start_matches("::").split("::").map(String::from));
        if parts.iter().all(|part| is_identifier(part)) {
            Ok(Self(parts))
        } else {
            Err("expected a name such as models::Ranker")
        }
    }
}

impl ClassName {
    /// In CamelCase.
    pub fn after(identifier: &str) -> Self {
        let words = identifier.split('_').filter(|word| !word.is_empty());
        let name = String::from_iter(words.map(|word| word[..1].to_uppercase() + &word[1..]));
        Self(vec![if is_identifier(&name) { name } else { format!("Model{name}") }])
    }
}

/// The C++ type of an element, and its constant in `ferroflow.h`.
fn element(name: &str, dtype: Option<DType>) -> Result<(String, String)> {
    let dtype = dtype
        .ok_or_else(|| error!(InvalidArgument, "the type of {name:?} is not known: state it in a config"))?;
    let ty = match dtype.storage() {
        DType::F32 => "float".into(),
        DType::F64 => "double".into(),
        DType::Bool => "bool".into(),
        DType::String => "ff_string".into(),
        DType::C64 => "std::complex<float>".into(),
        DType::C128 => "std::complex<double>".into(),
        DType::F16 | DType::BF16 => "uint16_t".into(),
        integer if integer.is_integer() => format!("{integer}_t"),
        _ => bail!(Unimplemented, "{name:?} is a {dtype}, which has no form in C"),
    };
    Ok((ty, format!("FF_{}", dtype.name().to_uppercase())))
}

#[derive(Default)]
struct Accessors {
    lines: Vec<String>,
    methods: HashSet<String>,
}

impl Accessors {
    /// Leaves out one whose methods would clash with others. Each tensor can still be found by its number.
    fn add(&mut self, kind: &str, name: &str, ty: &str, index: usize) {
        let name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let methods = ["", "_data", "_shape", "_count", "_size"].map(|suffix| format!("{name}{suffix}"));
        if !methods.iter().any(|method| self.methods.contains(method)) {
            self.methods.extend(methods);
            self.lines.push(format!("  FERROFLOW_{kind}({name}, {ty}, {index})"));
        }
    }

    fn describe(&mut self, name: &str, what: String) {
        self.lines.push(format!("\n  // {}: {what}", literal(name.as_bytes())));
    }
}

/// What the templates need to know of the default signature, or else the first.
pub fn values(interface: &Interface, ClassName(path): &ClassName) -> Result<Vec<(&'static str, String)>> {
    let main = interface.signatures.iter().min_by_key(|(name, _)| name != Model::DEFAULT_SIGNATURE);
    let (signature, function) =
        main.ok_or_else(|| error!(InvalidArgument, "there is no signature to compile"))?;
    let (mut accessors, mut arguments, mut results) = (Accessors::default(), Vec::new(), Vec::new());
    let inherited = ["arg", "result"]
        .into_iter()
        .flat_map(|side| ["data", "shape", "count", "size"].map(|what| format!("{side}_{what}")));
    accessors.methods.extend(inherited);
    let mut argument = |name: &str, (ty, constant): &(String, String), shape: &[usize], rest: String| {
        let shape = Vec::from_iter(shape.iter().map(usize::to_string)).join(", ");
        arguments.push(format!(
            "\n            {{{}, {constant}, sizeof({ty}), {{{shape}}}, {rest}}},",
            literal(name.as_bytes())
        ));
    };
    let mut port = |kind, prefix: &str, index, spec @ TensorSpec { name, dtype, shape, .. }: &TensorSpec| {
        let element = element(name, *dtype)?;
        accessors.describe(name, format!("{} {shape}", dtype.map_or("", DType::name)));
        accessors.add(kind, &format!("{prefix}{index}"), &element.0, index);
        // The name of a bare tensor, such as `x:0`, would make no good method.
        if !name.starts_with(spec.tensor()) || !name.contains(':') {
            accessors.add(kind, &format!("{prefix}_{name}"), &element.0, index);
        }
        Ok::<_, ferroflow::Error>(element)
    };
    for (index, input) in function.inputs().iter().enumerate() {
        let shape =
            Vec::from_iter(input.shape.dims().unwrap_or_default().iter().map(|size| size.unwrap_or(1)));
        argument(&input.name, &port("ARGUMENT", "arg", index, input)?, &shape, "nullptr, false".into());
    }
    for (index, output) in function.outputs().iter().enumerate() {
        let (ty, _) = port("RESULT", "result", index, output)?;
        results.push(format!("{{{}, sizeof({ty})}}", literal(output.name.as_bytes())));
    }
    for (index, variable) in (function.inputs().len()..).zip(&interface.variables) {
        let (name, element) = (&variable.name, element(&variable.name, Some(variable.dtype))?);
        accessors.describe(name, format!("a variable, {} {:?}", variable.dtype, variable.shape));
        accessors.add("ARGUMENT", &format!("var_{name}"), &element.0, index);
        argument(
            name,
            &element,
            &variable.shape,
            format!("{}, {}", literal(variable.resource.as_bytes()), variable.is_read_only),
        );
    }
    let (namespaces, class) = path.split_at(path.len() - 1);
    Ok(vec![
        ("class", class.concat()),
        ("qualified", format!("::{}", path.join("::"))),
        ("open", namespaces.iter().map(|namespace| format!("namespace {namespace} {{\n")).collect()),
        (
            "close",
            namespaces.iter().rev().map(|namespace| format!("}}  // namespace {namespace}\n")).collect(),
        ),
        ("signature", literal(signature.as_bytes())),
        ("argument_count", arguments.len().to_string()),
        ("result_count", function.outputs().len().to_string()),
        ("variable_count", interface.variables.len().to_string()),
        ("arguments", arguments.concat()),
        ("results", results.join(", ")),
        ("accessors", accessors.lines.join("\n")),
    ])
}
