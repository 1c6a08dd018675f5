//! Finds the loop that each node is in, and an order in which each loop is one step of the frame around it.

use cranelift_entity::{PrimaryMap, SecondaryMap, entity_impl};
use hashbrown::HashMap;
use ir::tf_executor::{ENTER, EXIT, FETCH, MERGE, SINK, SOURCE};
use ir::{Attribute, Block, MAX_NESTING, Module, Op, OpData};
use tensor::{Result, bail, ensure};

use crate::order::post_order;
use crate::passes::all_operands;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Frame(u32);
entity_impl!(Frame);

pub const ROOT: Frame = Frame(0);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Step {
    Node(Op),
    Loop(Frame),
}

#[derive(Default)]
pub struct FrameData {
    name: String,
    parent: Option<Frame>,
    depth: usize,
    /// A frame without a `NextIteration` runs once, so its nodes are steps of the frame around it.
    repeats: bool,
    pub tells_first_trip: bool,
    pub enters: Vec<Op>,
    pub exits: Vec<Op>,
    pub steps: Vec<Step>,
}

pub struct Frames {
    pub frames: PrimaryMap<Frame, FrameData>,
    /// The frame of each node's operands, and that of its results.
    sides: SecondaryMap<Op, Option<(Frame, Frame)>>,
}

impl Frames {
    pub fn of(module: &Module, graph: Block) -> Result<Self> {
        let mut this =
            Self { frames: PrimaryMap::from_iter([FrameData::default()]), sides: SecondaryMap::new() };
        let (nodes, mut by_name) = (&module[graph].ops, HashMap::new());
        let nodes = || nodes.iter().copied().filter(|&node| module[node].name != SOURCE);
        for node in nodes() {
            this.assign(module, node, &mut by_name).map_err(|error| error.at(&module[node].location))?;
        }
        let mut members = SecondaryMap::<Frame, Vec<Step>>::new();
        for node in nodes().filter(|&node| module[node].name != FETCH) {
            let ((frame, inner), begins_loop) = (this.sides(node), this.enters_loop(module, node));
            this.frames[frame].tells_first_trip |= this.takes_first_value(module, node);
            let mut around = std::iter::successors(Some(frame), |&frame| this.frames[frame].parent);
            let steps = &mut members[around.find(|&frame| this.frames[frame].repeats).unwrap_or(ROOT)];
            steps.push(Step::Node(node));
            if begins_loop && this.frames[inner].enters.last() == Some(&node) {
                steps.push(Step::Loop(inner));
            }
        }
        for frame in this.frames.keys() {
            let (steps, cyclic) =
                post_order(std::mem::take(&mut members[frame]), |step| Ok(this.needs(module, step)))?;
            if cyclic.is_some() {
                bail!(
                    Unimplemented,
                    "a loop in {} needs one of its own results to start",
                    this.describe(frame)
                );
            }
            this.frames[frame].steps = steps;
        }
        Ok(this)
    }

    fn sides(&self, node: Op) -> (Frame, Frame) {
        self.sides[node].unwrap_or((ROOT, ROOT))
    }

    /// Whether the node is an `Exit` of a loop, and not of a frame that runs once.
    fn leaves_loop(&self, module: &Module, node: Op) -> bool {
        module[node].name == EXIT && self.frames[self.sides(node).0].repeats
    }

    fn enters_loop(&self, module: &Module, node: Op) -> bool {
        module[node].name == ENTER && self.frames[self.sides(node).1].repeats
    }

    fn describe(&self, frame: Frame) -> String {
        if frame == ROOT {
            "the outermost frame".into()
        } else {
            format!("frame {:?}", self.frames[frame].name)
        }
    }

    /// The nodes that a node takes values and controls from.
    fn producers(&self, module: &Module, node: Op) -> Vec<Op> {
        let producers = all_operands(module, node).into_iter().filter_map(|value| module.defining_op(value));
        producers.filter(|&op| self.sides[op].is_some() || module[op].name == SOURCE).collect()
    }

    fn assign(
        &mut self,
        module: &Module,
        node: Op,
        by_name: &mut HashMap<(Frame, String), Frame>,
    ) -> Result<()> {
        let (data, producers) = (&module[node], self.producers(module, node));
        let mut frames = producers.iter().filter_map(|&producer| Some(self.sides[producer]?.1));
        let frame = if data.name == FETCH { ROOT } else { frames.next().unwrap_or(ROOT) };
        if let Some(other) = frames.find(|&other| other != frame) {
            bail!("it is in {}, but has an input from {}", self.describe(frame), self.describe(other));
        }
        for &source in producers.iter().filter(|&&producer| module[producer].name == SOURCE) {
            let is_merged = data.name == MERGE || data.name == SINK && self.sides[source].is_some();
            ensure!(is_merged, Unimplemented, "only a Merge can take the value of a NextIteration");
            ensure!(frame != ROOT, "a NextIteration must be in a frame that an Enter begins");
            (self.sides[source], self.frames[frame].repeats) = (Some((frame, frame)), true);
        }
        let results = match data.name.as_str() {
            ENTER => {
                let name = data.attributes.get("frame_name").and_then(Attribute::as_str).unwrap_or_default();
                let depth = self.frames[frame].depth + 1;
                ensure!(
                    depth <= MAX_NESTING,
                    ResourceExhausted,
                    "frames nest deeper than the limit of {MAX_NESTING}"
                );
                let begun =
                    FrameData { name: name.into(), parent: Some(frame), depth, ..FrameData::default() };
                let inner = *by_name.entry((frame, name.into())).or_insert_with(|| self.frames.push(begun));
                self.frames[inner].enters.push(node);
                inner
            }
            EXIT => {
                let Some(outer) = self.frames[frame].parent else { bail!("there is no frame to leave") };
                self.frames[frame].exits.push(node);
                outer
            }
            _ => frame,
        };
        self.sides[node] = Some((frame, results));
        Ok(())
    }

    /// Whether the node takes what exists on a loop's first trip alone, other than to carry it.
    fn takes_first_value(&self, module: &Module, node: Op) -> bool {
        let producers = self.producers(module, node);
        let is_carried = module[node].name == MERGE && producers.iter().any(|&op| module[op].name == SOURCE);
        !is_carried && producers.iter().any(|&op| self.enters_loop(module, op) && !is_constant(&module[op]))
    }

    fn needs(&self, module: &Module, step: Step) -> Vec<Step> {
        let step_of = |producer: Op| {
            if self.leaves_loop(module, producer) {
                return Some(Step::Loop(self.sides(producer).0));
            }
            (module[producer].name != SOURCE && !self.enters_loop(module, producer))
                .then_some(Step::Node(producer))
        };
        match step {
            Step::Node(node) => self.producers(module, node).into_iter().filter_map(step_of).collect(),
            Step::Loop(frame) => self.frames[frame].enters.iter().copied().map(Step::Node).collect(),
        }
    }
}

/// Whether an `Enter` gives its value to every trip, and not just to the first.
pub fn is_constant(enter: &OpData) -> bool {
    enter.attributes.get("is_constant") == Some(&Attribute::Bool(true))
}
