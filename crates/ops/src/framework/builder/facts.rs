//! The facts of the values that a sweep has met.

use std::ops::Index;

use cranelift_entity::SecondaryMap;
use ir::Value;
use tensor::DType;

use crate::Fact;

/// A fact is large, and after a few passes most of a module's values are gone. So those take only a number.
pub(super) struct Facts {
    positions: SecondaryMap<Value, u32>,
    /// The first is that of a value which has not been met.
    facts: Vec<Fact>,
}

impl Default for Facts {
    fn default() -> Self {
        Self { positions: SecondaryMap::new(), facts: vec![Fact::unknown(DType::Variant)] }
    }
}

impl Facts {
    pub fn set(&mut self, value: Value, fact: Fact) {
        match self.positions[value] {
            0 => {
                self.positions[value] = self.facts.len() as u32;
                self.facts.push(fact);
            }
            position => self.facts[position as usize] = fact,
        }
    }
}

impl Index<Value> for Facts {
    type Output = Fact;

    fn index(&self, value: Value) -> &Fact {
        &self.facts[self.positions[value] as usize]
    }
}
