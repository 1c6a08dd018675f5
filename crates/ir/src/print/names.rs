//! Names values as upstream does: a block's own first, then those of its regions.

use std::fmt::{self, Display};

use tensor::DType;

use super::Printer;
use crate::dialects::{self, signature::split};
use crate::{Attribute, Block, OpData, Type, Value};

#[derive(Clone, Copy, Default, PartialEq)]
enum Stem {
    #[default]
    Undefined,
    Argument(usize),
    Number(usize),
    /// With a number unless it is the first of its kind in scope.
    Word(Word, Option<usize>),
}

#[derive(Clone, Copy, PartialEq)]
enum Word {
    Plain(&'static str),
    /// An `arith.constant`, as in `c0_i32`.
    Integer(i64, DType),
}

impl Display for Word {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Plain(word) => f.write_str(word),
            Self::Integer(value, dtype) => write!(f, "c{value}_{}", Type::Scalar(dtype)),
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct ValueName {
    stem: Stem,
    /// Its place among several results that share the stem.
    member: Option<usize>,
}

impl Display for ValueName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.stem {
            Stem::Undefined => f.write_str("%undefined"),
            Stem::Argument(number) => write!(f, "%arg{number}"),
            Stem::Number(number) => write!(f, "%{number}"),
            Stem::Word(word, None) => write!(f, "%{word}"),
            Stem::Word(word, Some(number)) => write!(f, "%{word}_{number}"),
        }?;
        self.member.map_or(Ok(()), |index| write!(f, "#{index}"))
    }
}

/// The names that the enclosing blocks have taken.
#[derive(Clone, Default)]
pub(super) struct Taken {
    arguments: usize,
    numbers: usize,
    words: Vec<Word>,
    repeats: usize,
}

impl Taken {
    /// The name that the next block gives one of its arguments.
    pub fn argument(&self, index: usize) -> ValueName {
        ValueName { stem: Stem::Argument(self.arguments + index), member: None }
    }

    fn take(&mut self, word: Word) -> Stem {
        let next = |counter: &mut usize| std::mem::replace(counter, *counter + 1);
        if word == Word::Plain("") {
            Stem::Number(next(&mut self.numbers))
        } else if self.words.contains(&word) {
            Stem::Word(word, Some(next(&mut self.repeats)))
        } else {
            self.words.push(word);
            Stem::Word(word, None)
        }
    }
}

impl Printer<'_> {
    /// The name that the next block gives one of its arguments.
    pub fn argument_name(&self, index: usize) -> impl Display + Copy + use<> {
        self.taken.argument(index)
    }

    /// Whether the arguments of `block` can take the names of `operands`.
    pub fn can_shadow(&self, block: Block, operands: &[Value]) -> bool {
        let mut seen = hashbrown::HashSet::new();
        self.module.types(operands) == self.module.types(&self.module[block].arguments)
            && operands.iter().all(|&operand| self.names[operand].member.is_none() && seen.insert(operand))
    }

    /// As [`Self::body`], for arguments that take the names of `operands`.
    pub fn shadowing_body(&mut self, op: &OpData, block: Block, operands: &[Value]) -> &mut Self {
        for (&argument, &operand) in self.module[block].arguments.iter().zip(operands) {
            self.names[argument] = self.names[operand];
        }
        self.body(op, block)
    }

    pub(super) fn name_values(&mut self, block: Block) {
        let module = self.module;
        for &argument in &module[block].arguments {
            if self.names[argument].stem == Stem::Undefined {
                self.names[argument] = self.taken.argument(0);
                self.taken.arguments += 1;
            }
        }
        for op in module[block].ops.iter().map(|&op| &module[op]) {
            let signature = dialects::find(&op.name).and_then(|form| form.signature.as_ref());
            let groups = signature.map_or(&[][..], |signature| &signature.results);
            let has_words = !self.style.generic && groups.iter().all(|group| !group.name.is_empty());
            let word = |name| match op.attributes.get("value") {
                Some(&Attribute::Int(value, dtype)) if op.name == "arith.constant" => {
                    Word::Integer(value, dtype)
                }
                _ => Word::Plain(name),
            };
            match split(groups, op.results.len()).filter(|_| has_words) {
                Some(ranges) => {
                    groups
                        .iter()
                        .zip(ranges)
                        .for_each(|(group, at)| self.name_group(word(group.name), &op.results[at]));
                }
                None => self.name_group(Word::Plain(""), &op.results),
            }
        }
    }

    fn name_group(&mut self, word: Word, values: &[Value]) {
        if !values.is_empty() {
            let stem = self.taken.take(word);
            for (index, &value) in values.iter().enumerate() {
                self.names[value] = ValueName { stem, member: (values.len() > 1).then_some(index) };
            }
        }
    }

    /// `%a:2, %b = `, or nothing.
    pub(super) fn results(&mut self, op: &OpData) -> &mut Self {
        let stems: Vec<_> = op.results.iter().map(|&result| self.names[result].stem).collect();
        for (index, group) in stems.chunk_by(Stem::eq).enumerate() {
            self.put(if index == 0 { "" } else { ", " }).put(ValueName { stem: group[0], member: None });
            if group.len() > 1 {
                self.put(":").put(group.len());
            }
        }
        self.put(if stems.is_empty() { "" } else { " = " })
    }
}
