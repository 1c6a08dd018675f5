//! `ferroflow show`.

use ferroflow::{DType, Function, Model, Result, Split, TensorSpec, Unsupported};
use serde_json::{Value, json};

use crate::model::{Selection, Source, has_signatures};
use crate::terminal;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// A signature, or in a model that has none, the way from its placeholders to its unread tensors.
struct Entry {
    signature: Option<String>,
    inputs: Vec<TensorSpec>,
    outputs: Vec<TensorSpec>,
    /// An error if it cannot be imported at all.
    unsupported: Result<Vec<Unsupported>>,
    delegated: Vec<Unsupported>,
    split: Option<Split>,
}

impl Entry {
    fn new(model: &Model, signature: Option<String>) -> Self {
        let selection = Selection { signature, outputs: Vec::new() };
        let function = selection.function(model, &model.placeholders());
        let specs = |side: fn(&Function) -> &[TensorSpec]| function.as_ref().map_or(&[][..], side).to_vec();
        let (inputs, outputs) = (specs(Function::inputs), specs(Function::outputs));
        let (mut delegated, mut split) = (Vec::new(), None);
        let unsupported = function.and_then(|function| {
            let unsupported = function.unsupported()?;
            if unsupported.is_empty() {
                (delegated, split) = (function.delegated()?, function.split()?);
            }
            Ok(unsupported)
        });
        Self { signature: selection.signature, inputs, outputs, unsupported, delegated, split }
    }

    /// A command line that runs it, if it can be run.
    fn command(&self, source: &Source) -> Option<String> {
        self.unsupported.as_ref().ok().filter(|ops| ops.is_empty())?;
        let mut words = vec!["ferroflow".into(), "run".into(), source.path.display().to_string()];
        words.extend(source.extensions.words());
        let mut flag = |name: &str, value: String| words.extend([name.into(), value]);
        source.tags.iter().for_each(|tags| flag("--tags", tags.clone()));
        self.signature.iter().for_each(|name| flag("--signature", name.clone()));
        let required = self.inputs.iter().filter(|spec| spec.default.is_none());
        required.for_each(|spec| flag("--input", format!("{}=@FILE.npy", spec.name)));
        shlex::try_join(words.iter().map(String::as_str)).ok()
    }

    fn json(&self, source: &Source) -> Value {
        let specs = |specs: &[TensorSpec]| -> Value {
            let spec = |spec: &TensorSpec| {
                let dtype = spec.dtype.map(DType::name);
                json!({ "name": spec.name, "dtype": dtype, "shape": spec.shape.dims() })
            };
            specs.iter().map(spec).collect()
        };
        let op =
            |op: &Unsupported| json!({ "op": op.op, "count": op.count, "example_node": op.example_node });
        json!({
            "name": self.signature,
            "inputs": specs(&self.inputs),
            "outputs": specs(&self.outputs),
            "unsupported": self.unsupported.iter().flatten().map(op).collect::<Value>(),
            "delegated": self.delegated.iter().map(op).collect::<Value>(),
            "device": self.split.as_ref().map(|split| json!({ "share": split.share, "ops": Value::from_iter(split.ops.clone()) })),
            "error": self.unsupported.as_ref().err().map(ToString::to_string),
            "command": self.command(source),
        })
    }

    fn lines(&self, source: &Source) -> Vec<String> {
        let title = match &self.signature {
            Some(name) => format!("signature {name}"),
            None => "no signatures; from the placeholders to the tensors that nothing reads:".into(),
        };
        let mut lines = vec![String::new(), title];
        let widths = self.inputs.iter().chain(&self.outputs).map(|spec| spec.name.chars().count());
        let width = widths.max().unwrap_or(0).min(60);
        for (side, specs) in [("input", &self.inputs), ("output", &self.outputs)] {
            lines.extend(specs.iter().map(|TensorSpec { name, dtype, shape, default, .. }| {
                let dtype = dtype.map_or("?", DType::name);
                let optional = if default.is_some() { ", optional" } else { "" };
                format!("  {side:6}  {name:width$}  {dtype:7} {shape}{optional}")
            }));
        }
        match &self.unsupported {
            Ok(ops) => lines.extend(ops.iter().map(|Unsupported { op, count, example_node, .. }| {
                format!("  unsupported op {op}: {count} x, as in {example_node:?}")
            })),
            Err(error) => lines.push(format!("  cannot run: {error}")),
        }
        lines.extend(self.delegated.iter().map(|Unsupported { op, count, example_node, .. }| {
            format!("  delegated op {op}: {count} x, as in {example_node:?}")
        }));
        if let Some(split) = &self.split {
            lines.push(format!("  on the device: {:.1}% of the arithmetic", 100.0 * split.share));
            lines.extend(split.ops.iter().map(|(op, count)| format!("    {op}: {count} x")));
        }
        lines.extend(self.command(source).map(|command| format!("  $ {command}")));
        lines
    }
}

pub fn show(args: &Args) -> Result<String> {
    let model = args.source.load()?;
    let bundle = model.verify_bundle()?;
    let entries: Vec<_> = if has_signatures(&model) {
        model.signature_names().map(|name| Entry::new(&model, Some(name.to_string()))).collect()
    } else {
        vec![Entry::new(&model, None)]
    };
    let (size, tags) = (model.size(), model.tags());
    if args.json {
        let report = json!({
            "tags": tags,
            "bundle": bundle.map(|bundle| json!({ "build": bundle.build, "isa": bundle.isa })),
            "size": { "file_bytes": size.file_bytes, "nodes": size.nodes, "functions": size.functions },
            "signatures": entries.iter().map(|entry| entry.json(&args.source)).collect::<Value>(),
        });
        return Ok(format!("{report:#}\n"));
    }
    let files = match size.file_bytes as f64 {
        bytes @ ..1e6 => format!("{:.1} kB", bytes / 1e3),
        bytes => format!("{:.1} MB", bytes / 1e6),
    };
    let mut lines = vec![format!("size: {files}, {} nodes, {} functions", size.nodes, size.functions)];
    lines.extend(bundle.map(|bundle| match bundle.isa {
        Some(isa) => format!("bundle: intact, compiled by this build for {isa}"),
        None => format!("bundle: intact, compiled by {}, so it is compiled anew at each start", bundle.build),
    }));
    if !tags.is_empty() {
        lines.push(format!("tags: {}", tags.join(",")));
    }
    lines.extend(entries.iter().flat_map(|entry| entry.lines(&args.source)));
    Ok(terminal::lines(lines))
}
