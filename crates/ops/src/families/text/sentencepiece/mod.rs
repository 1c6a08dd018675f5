//! The ops of SentencePiece. They give the best tokens, and refuse to sample or to list others.

mod model;
mod normalizer;
mod proto;
mod segment;

use std::sync::Arc;

use ir::Value;
use runtime::{Frame, Kernel};
use tensor::{Bool, DType, Result, Tensor, bail, ensure};

use self::model::{Extras, Model};
use super::tokens::{Tokenized, vectors};
use crate::families::hashing::fingerprint::fingerprint;
use crate::families::strings::column::{Text, build, row_splits, same_shape};
use crate::framework::operand::{integer_tensor, integers};
use crate::{Bind, Builder, Composite, Declaration, Fact, Primitive, Values};

op! {
    /// A model never changes, so those with the same bytes are one, whatever their names.
    primitive tf.SentencepieceOp() -> (handle: resource);
    attrs { model: Text = Text::default() }
    hints { container, shared_name, use_node_name_sharing }
}

struct Handle(Result<Tensor>);

impl Primitive for SentencepieceOp {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(0)
    }

    fn bind(self, cx: &Bind) -> Result<Kernel> {
        let load = || Tensor::from_object(DType::Resource, Arc::new(Model::decode(&self.model)?));
        let handle =
            cx.resources.get_or_create(&fingerprint(&self.model).to_string(), || Handle(load())).0.clone()?;
        Ok(Kernel::new(move |frame| frame.finish(handle.clone())))
    }
}

/// The model, which is the first operand, and what the last three operands ask for.
fn model_and_extras<'a>(frame: &'a Frame) -> Result<(&'a Model, Extras)> {
    let model = frame.input(0).object::<Model>()?;
    let flag = |back| match frame.input(frame.input_count() - back).values::<Bool>()? {
        [flag] => Ok(flag.get()),
        flags => bail!("add_bos, add_eos and reverse must be scalars, got {} values", flags.len()),
    };
    Ok((model, model.extras([flag(3)?, flag(2)?, flag(1)?])?))
}

op! {
    primitive tf.SentencepieceTokenizeWithOffsetsOp(
        sp_handle: resource, input: string, nbest_size: int32, alpha: float32, add_bos: bool, add_eos: bool,
        reverse: bool,
    ) -> (
        output_values: out_type, output_splits: Tsplits, output_offset_starts: int64,
        output_offset_limits: int64,
    );
    attrs { out_type: DType = DType::I32, Tsplits: DType = DType::I64, return_nbest: bool = false }
}

impl Primitive for SentencepieceTokenizeWithOffsetsOp {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        vectors(results)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        ensure!(!self.return_nbest, Unimplemented, "return_nbest is not supported");
        let gives_text = self.out_type == DType::String;
        Ok(Kernel::new(move |frame| {
            if let Some(size) = integers(frame.input(2))?.iter().find(|size| !matches!(size, 0 | 1)) {
                bail!(Unimplemented, "nbest_size is {size}, and sampling is not supported");
            }
            let (model, extras) = model_and_extras(frame)?;
            let tokens = Tokenized::new(frame, frame.input(1), 30, |string, scratch, tokens| {
                model.encode(string, extras, scratch, |text, id, place| {
                    tokens.push([if gives_text { text } else { b"" }], id, place);
                });
                Ok(())
            })?;
            let places = tokens.places(self.Tsplits, DType::I64)?;
            let values = match gives_text {
                true => tokens.texts,
                false => integer_tensor(self.out_type, &[tokens.ids.len()], &tokens.ids)?,
            };
            frame.finish_all([values].into_iter().chain(places))
        }))
    }
}

op! {
    composite tf.SentencepieceTokenizeOp(
        sp_handle: resource, input: string, nbest_size: int32, alpha: float32, add_bos: bool, add_eos: bool,
        reverse: bool,
    ) -> (output_values: out_type, output_splits: Tsplits);
    attrs { out_type: DType = DType::I32, Tsplits: DType = DType::I64, return_nbest: bool = false }
}

impl Composite for SentencepieceTokenizeOp {
    fn expand(&self, b: &mut Builder, operands: &[Value]) -> Result<Values> {
        Ok(b.build(&SentencepieceTokenizeWithOffsetsOp::DEF, &self.write(), operands)?[..2].into())
    }
}

op! {
    primitive tf.SentencepieceDetokenizeOp(
        sp_handle: resource, input_values: T, input_splits: Tsplits, add_bos: bool, add_eos: bool,
        reverse: bool,
    ) -> (output: string);
}

/// The pieces that a tensor holds, or holds the numbers of.
fn pieces<'a>(model: &'a Model, tokens: &'a Tensor) -> Result<Vec<&'a [u8]>> {
    match tokens.dtype() {
        DType::String => Ok(tokens.strings()?.collect()),
        _ => tokens.values::<i32>()?.iter().map(|&id| model.piece(id)).collect(),
    }
}

impl Primitive for SentencepieceDetokenizeOp {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        vectors(results)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| {
            let (model, extras) = model_and_extras(frame)?;
            let pieces = pieces(model, frame.input(1))?;
            let splits = row_splits(frame.input(2), pieces.len())?;
            let texts = build(frame, &[splits.len() - 1], 30 * pieces.len(), |row, text| {
                model.spell(pieces[splits[row]..splits[row + 1]].into(), extras, text);
                Ok(())
            })?;
            frame.finish(texts)
        }))
    }
}

op! {
    primitive tf.SentencepieceVocabSizeOp(sp_handle: resource) -> (vocab_size: int32);
}

impl Primitive for SentencepieceVocabSizeOp {
    fn infer(&self, _: &[&Fact], results: &mut [Fact]) -> Option<()> {
        results[0].set_rank(0)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| {
            frame.finish(Tensor::scalar(frame.input(0).object::<Model>()?.proto.pieces.len() as i32))
        }))
    }
}

op! {
    primitive tf.SentencepieceIdToStringOp(sp_handle: resource, input: int32) -> (values: string);
}

impl Primitive for SentencepieceIdToStringOp {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        same_shape(&operands[1..], results)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| {
            let ids = frame.input(1);
            let texts = Tensor::from_strings(ids.shape(), pieces(frame.input(0).object()?, ids)?)?;
            frame.finish(texts)
        }))
    }
}

op! {
    primitive tf.SentencepieceStringToIdOp(sp_handle: resource, input: string) -> (values: int32);
}

impl Primitive for SentencepieceStringToIdOp {
    fn infer(&self, operands: &[&Fact], results: &mut [Fact]) -> Option<()> {
        same_shape(&operands[1..], results)
    }

    fn bind(self, _: &Bind) -> Result<Kernel> {
        Ok(Kernel::new(|frame| {
            let (model, texts) = (frame.input(0).object::<Model>()?, frame.input(1));
            let ids = Vec::from_iter(texts.strings()?.map(|piece| model.id(piece) as i32));
            frame.finish(Tensor::new(texts.shape(), &ids)?)
        }))
    }
}
