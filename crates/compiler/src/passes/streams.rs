//! `name-random-streams`: names the sequence of each seeded op, so that all of a model's plans continue it.
//!
//! Nodes of different functions may have one name, so the name also tells how many such came before.

use hashbrown::HashMap;
use ir::{Attribute, Block, Module};
use ops::families::random::STREAM;
use tensor::Result;

use super::{Context, for_each_body};

pub fn run(module: &mut Module, _: &Context) -> Result<()> {
    for_each_body(module, name_streams)
}

fn name_streams(module: &mut Module, body: Block) -> Result<()> {
    let mut seeded = Vec::new();
    module.walk(body, &mut |op| {
        let data = &module[op];
        let has_stream = || ops::find(&data.name)?.attribute(&data.attributes, STREAM);
        if ["seed", "seed2"].iter().any(|name| data.attributes.get(name).is_some()) && has_stream().is_some()
        {
            seeded.push(op);
        }
    });
    let mut counts = HashMap::<String, usize>::new();
    for op in seeded {
        let node = module[op].location.to_string();
        let count = counts.entry(node.clone()).or_default();
        module[op].attributes.set(STREAM, Attribute::string(format!("{node} {count}")));
        *count += 1;
    }
    Ok(())
}
