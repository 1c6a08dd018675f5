//! Orders a lowered graph into instructions, forms the chains, and gives values their scratch slots.

use super::Program;
use super::chain::{Action, Link};
use super::loops::Loop;
use super::lower::{Extent, Kind, Layout, Node, lower};
use crate::math::Function;
use crate::reduce::Reduction;

/// What it costs to bring an element in from L2 and to write its result back.
const MEMORY_PICOS: usize = 120;

/// Instructions name places: the inputs, then the output, then [`Plan::temporaries`].
pub struct Plan {
    pub layout: Layout,
    /// Computes the steady values. It runs again only when one of their inputs moves.
    pub setup: Vec<Instruction>,
    pub body: Vec<Instruction>,
    pub temporaries: Vec<Temporary>,
    pub slots: usize,
    /// The largest element in any slot.
    pub slot_element_size: usize,
    /// A rough time for each element of the grid.
    pub picos: usize,
}

pub enum Temporary {
    Constant(u64),
    Slot { index: usize, element_size: usize, extent: Extent },
}

pub struct Instruction {
    pub work: Work,
    pub extent: Extent,
    /// Whether it goes row by row, because some place is not one contiguous run.
    pub is_by_row: bool,
    pub operands: [u16; 3],
    pub target: u16,
}

pub enum Work {
    Chain(Vec<Link>),
    Function(Function),
    Loop(Loop),
    Reduce(Reduction),
    Spread { from: Extent, element_size: usize },
}

impl Plan {
    pub fn new(program: &Program, layout: Layout) -> Self {
        let (nodes, output) = lower(program, layout);
        let mut schedule = Schedule { nodes: &nodes, marks: vec![Mark::New; nodes.len()], order: Vec::new() };
        schedule.add(output);
        let mut order = schedule.order;
        order.sort_by_key(|&node| !nodes[node].is_steady);
        let (setup, body, temporaries) = Default::default();
        let plan =
            Self { layout, setup, body, temporaries, slots: 0, slot_element_size: 0, picos: MEMORY_PICOS };
        let (places, free_slots) = (vec![None; nodes.len()], Vec::new());
        let mut emitter =
            Emitter { plan, nodes: &nodes, tensors: program.inputs.len() + 1, places, free_slots };
        emitter.places[output] = Some(program.inputs.len() as u16);
        for position in 0..order.len() {
            emitter.emit(&order, position);
        }
        emitter.plan
    }
}

/// Whether two nodes can be in one chain.
fn can_chain(a: &Node, b: &Node) -> bool {
    matches!((a.kind, b.kind), (Kind::Link(_), Kind::Link(_)))
        && (a.extent, a.is_steady) == (b.extent, b.is_steady)
}

#[derive(Clone, Copy, PartialEq)]
enum Mark {
    New,
    Prepared,
    Ordered,
}

/// Orders the nodes that the output needs so that chains are long.
struct Schedule<'a> {
    nodes: &'a [Node],
    marks: Vec<Mark>,
    order: Vec<usize>,
}

impl Schedule<'_> {
    fn add(&mut self, node: usize) {
        self.prepare(node);
        self.add_chain(node);
    }

    /// Adds all that the chain which ends in `node` needs from outside.
    fn prepare(&mut self, node: usize) {
        if self.marks[node] == Mark::New {
            self.marks[node] = Mark::Prepared;
            for &operand in &self.nodes[node].operands {
                if can_chain(&self.nodes[operand], &self.nodes[node]) {
                    self.prepare(operand)
                } else {
                    self.add(operand)
                }
            }
        }
    }

    fn add_chain(&mut self, node: usize) {
        if self.marks[node] != Mark::Ordered && !self.nodes[node].operands.is_empty() {
            self.marks[node] = Mark::Ordered;
            // The first operand comes last, and so is still in the accumulator.
            self.nodes[node].operands.iter().rev().for_each(|&operand| self.add_chain(operand));
            self.order.push(node);
        }
    }
}

struct Emitter<'a> {
    plan: Plan,
    nodes: &'a [Node],
    /// The number of inputs and outputs.
    tensors: usize,
    places: Vec<Option<u16>>,
    free_slots: Vec<(usize, Extent)>,
}

impl Emitter<'_> {
    fn emit(&mut self, order: &[usize], position: usize) {
        let (nodes, id, later) = (self.nodes, order[position], &order[position + 1..]);
        let node = &nodes[id];
        let (mut operands, mut target) = ([0; 3], 0);
        let work = if let Kind::Link(action) = node.kind {
            let previous =
                order[..position].last().copied().filter(|&previous| can_chain(&nodes[previous], node));
            let mut links = self.links(action, node, previous);
            // A link reads its operands before it stores, so it may take over their slots.
            self.release_operands(node, later);
            let uses =
                later.iter().flat_map(|&user| &nodes[user].operands).filter(|&&used| used == id).count();
            let stays = later
                .first()
                .is_some_and(|&next| can_chain(node, &nodes[next]) && nodes[next].operands.contains(&id));
            if uses != 1 || !stays {
                links.push(Link::new(Action::Store, false, self.place(id)));
            }
            Work::Chain(links)
        } else {
            for (place, &operand) in operands.iter_mut().zip(&node.operands) {
                *place = self.place(operand);
            }
            if matches!(node.kind, Kind::Function(_)) {
                self.release_operands(node, later);
            }
            target = self.place(id);
            match node.kind {
                Kind::Function(function) => Work::Function(function),
                Kind::Loop(function) => Work::Loop(function),
                Kind::Reduce(reduction) => Work::Reduce(reduction),
                _ => Work::Spread { from: nodes[node.operands[0]].extent, element_size: node.element_size },
            }
        };
        if matches!(work, Work::Loop(_) | Work::Reduce(_) | Work::Spread { .. }) {
            self.release_operands(node, later);
        }
        self.append(
            node,
            Instruction { work, extent: node.extent, is_by_row: self.is_by_row(id), operands, target },
        );
    }

    /// The links that compute a node, given the node that is in the accumulator.
    fn links(&mut self, action: Action, node: &Node, held: Option<usize>) -> Vec<Link> {
        let mut link = |action, operand: usize| {
            let own = self.nodes[operand].extent;
            let is_uniform = own != node.extent && !own.by_column;
            Link::new(action, is_uniform, self.place(operand))
        };
        match node.operands[..] {
            [a, b] if held == Some(a) => vec![link(action, b)],
            [a, b] if held == Some(b) => vec![link(action.reversed(), a)],
            [a, b] => vec![link(Action::Load, a), link(action, b)],
            _ => {
                let load = (held != Some(node.operands[0])).then(|| link(Action::Load, node.operands[0]));
                load.into_iter().chain([Link::new(action, false, 0)]).collect()
            }
        }
    }

    fn is_by_row(&self, id: usize) -> bool {
        let node = &self.nodes[id];
        let is_broken = |value: usize| {
            let is_tensor = self.places[value].is_some_and(|place| usize::from(place) < self.tensors);
            match self.nodes[value].extent {
                Extent::FULL => is_tensor && self.plan.layout.has_gaps,
                extent => extent != Extent::SCALAR,
            }
        };
        node.extent == Extent::FULL && node.operands.iter().copied().chain([id]).any(is_broken)
    }

    fn append(&mut self, node: &Node, instruction: Instruction) {
        let is_wide = node.extent.by_column || self.plan.layout.by_column == 0;
        if !node.is_steady && (is_wide || matches!(node.kind, Kind::Reduce(_))) {
            self.plan.picos += node.picos;
        }
        let list = if node.is_steady { &mut self.plan.setup } else { &mut self.plan.body };
        match (list.last_mut(), &instruction.work) {
            (Some(Instruction { work: Work::Chain(links), extent, is_by_row, .. }), Work::Chain(more))
                if *extent == node.extent =>
            {
                links.extend(more);
                *is_by_row |= instruction.is_by_row;
            }
            _ => list.push(instruction),
        }
    }

    /// Where a node is stored. The first call for a computed node gives it a slot.
    fn place(&mut self, id: usize) -> u16 {
        let Node { kind, element_size, extent, .. } = self.nodes[id];
        let plan = &mut self.plan;
        *self.places[id].get_or_insert_with(|| {
            plan.temporaries.push(match kind {
                Kind::Input(index) => return index as u16,
                Kind::Constant(bits) => Temporary::Constant(bits),
                _ => {
                    // A chain stores while it still reads, which is safe only if both are laid out alike.
                    let free = self.free_slots.iter().rposition(|slot| slot.1 == extent);
                    let index = free.map_or(plan.slots, |free| self.free_slots.remove(free).0);
                    plan.slots = plan.slots.max(index + 1);
                    plan.slot_element_size = plan.slot_element_size.max(element_size);
                    Temporary::Slot { index, element_size, extent }
                }
            });
            (self.tensors + plan.temporaries.len() - 1) as u16
        })
    }

    /// Frees the slots that no later node reads. The setup's are kept, since the body runs many times.
    fn release_operands(&mut self, node: &Node, later: &[usize]) {
        for &operand in &node.operands {
            let temporary =
                self.places[operand].and_then(|place| usize::from(place).checked_sub(self.tensors));
            if let Some(&Temporary::Slot { index, extent, .. }) =
                temporary.map(|index| &self.plan.temporaries[index])
                && !self.nodes[operand].is_steady
                && !later.iter().any(|&user| self.nodes[user].operands.contains(&operand))
                && !self.free_slots.contains(&(index, extent))
            {
                self.free_slots.push((index, extent));
            }
        }
    }
}
