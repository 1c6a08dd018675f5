//! Makes a bundle from its parts.

use std::collections::BTreeMap;
use std::path::Path;

use bytes::Bytes;
use formats::TensorInfo;
use formats::proto::ferroflow::signature::Port;
use formats::proto::ferroflow::{Manifest, Signature};
use formats::proto::tensor_info::Encoding;
use formats::proto::{self, SignatureDef, TensorShapeProto};
use kernels::Isa;
use ops::Derived;
use prost::Message;
use runtime::Program;
use serde::Serialize;
use tensor::{PartialShape, Result, Tensor, error};

use crate::compiled::{BUILD, Code, Index, Plan, Use, constant_at, for_each_derived};
use crate::container::Data;
use crate::tensors::Tensors;

pub struct Writer {
    manifest: Manifest,
    data: Data,
    tensors: Tensors,
    index: Index,
}

fn encode(value: &impl Serialize) -> Result<Bytes> {
    postcard::to_allocvec(value)
        .map(Bytes::from)
        .map_err(|cause| error!(Internal, "cannot encode bytecode: {cause}"))
}

impl Writer {
    /// `isa` is what the plans are compiled for.
    pub fn new(isa: Isa, tags: &[String]) -> Self {
        let index =
            Index { isa: isa.name().into(), geometry: isa.into(), initializer: None, plans: BTreeMap::new() };
        let manifest = Manifest { tags: tags.into(), build: BUILD.into(), ..Manifest::default() };
        Self { manifest, data: Data::default(), tensors: Tensors::default(), index }
    }

    /// Gives the number that [`crate::Bundle::tensor`] takes.
    pub fn add_tensor(&mut self, tensor: Tensor) -> u32 {
        self.tensors.add(tensor)
    }

    pub fn tensor(&self, index: u32) -> Option<&Tensor> {
        self.tensors.list.get(index as usize)
    }

    pub fn set_program(&mut self, text: String) {
        self.manifest.program = Some(self.data.append(text.into()));
    }

    pub fn add_variable(&mut self, name: &str, value: Tensor) {
        self.manifest.variables.insert(name.into(), self.tensors.add(value));
    }

    /// For a variable that no plan has frozen.
    pub fn add_live_variable(&mut self, name: &str) {
        self.manifest.live_variables.push(name.into());
    }

    pub fn add_asset(&mut self, path: &str, contents: &[u8]) {
        self.manifest.assets.insert(path.into(), self.data.append(Bytes::copy_from_slice(contents)));
    }

    /// `def` is its serialized `SignatureDef`, if it had one.
    pub fn add_signature(
        &mut self,
        name: &str,
        inputs: &[TensorInfo],
        outputs: &[TensorInfo],
        def: Option<&[u8]>,
    ) {
        let dtype = |info: &TensorInfo| info.dtype.map_or(0, |dtype| dtype as i32);
        let shape = |info: &TensorInfo| Some(TensorShapeProto::from_partial(&info.shape));
        let mut port = |info: &TensorInfo| {
            let default = info.default.clone().map(|value| self.tensors.add(value));
            Port { name: info.name.clone(), dtype: dtype(info), shape: shape(info), default }
        };
        let signature = Signature {
            inputs: inputs.iter().map(&mut port).collect(),
            outputs: outputs.iter().map(port).collect(),
        };
        self.manifest.signatures.insert(name.into(), signature);

        let described = |info: &TensorInfo| {
            let encoding = Some(Encoding::Name(info.tensor.clone()));
            (info.name.clone(), proto::TensorInfo { encoding, dtype: dtype(info), tensor_shape: shape(info) })
        };
        let made_up = || {
            let [inputs, outputs] = [inputs, outputs].map(|infos| infos.iter().map(described).collect());
            SignatureDef {
                inputs,
                outputs,
                method_name: "tensorflow/serving/predict".into(),
                defaults: BTreeMap::new(),
            }
            .encode_to_vec()
        };
        self.manifest.signature_defs.insert(name.into(), def.map_or_else(made_up, Vec::from).into());
    }

    /// Adds a plan of a signature, after its more specific ones, or with `None` the initializer.
    pub fn add_plan(
        &mut self,
        signature: Option<&str>,
        guard: Vec<PartialShape>,
        variables: Use,
        program: Program,
    ) -> Result<()> {
        let Program { constants, mut functions } = program;
        let constants: Vec<_> = constants.into_iter().map(|constant| self.tensors.add(constant)).collect();
        for_each_derived(&mut functions, |operands, place, derived| {
            let index = constants[constant_at(operands, place)?];
            if let Derived::Packed(packing) = derived {
                packing
                    .whole_matrix(self.index.geometry)
                    .into_iter()
                    .for_each(|panels| self.tensors.note_packed(index, panels));
            }
            Ok(())
        })?;
        let span = self.data.append(encode(&Code { constants, functions })?);
        let plan = Plan { guard, variables, code: [span.offset, span.size] };
        match signature {
            Some(name) => self.index.plans.entry(name.into()).or_default().push(plan),
            None => self.index.initializer = Some(plan),
        }
        Ok(())
    }

    /// Writes the file in one step.
    pub fn finish(mut self, path: &Path) -> Result<()> {
        self.manifest.compiled = Some(self.data.append(encode(&self.index)?));
        self.manifest.tensors = self.tensors.store(&mut self.data)?;
        self.data.write(self.manifest, path)
    }
}
