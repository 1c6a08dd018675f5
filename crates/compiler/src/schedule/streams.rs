//! Stream analysis: splits a block into a tree of sequences, each worth a thread.
//!
//! Each op hangs under the operand that is likely to arrive last. From the leaves up, an op then continues the
//! costliest stream under it, and the others fork from it, cheap ones poured together.

use hashbrown::HashMap;
use ir::{Attribute, Block, Module, Op, Type};
use tensor::Result;

use super::cost;
use crate::passes::{Context, captured};

#[derive(Clone, Copy)]
pub struct Rules {
    /// Cheaper streams are merged. Without one, streams are merged up to the cost of the critical path.
    pub threshold: Option<u64>,
    /// Whether cheap streams that exchange data are merged first.
    pub merge_inter_dependent: bool,
}

impl Rules {
    /// As the attributes of the function, or else of the module, state them.
    pub fn stated(module: &Module, function: Op) -> Self {
        let attribute = |name| module[function].attributes.get(name).or_else(|| module.attributes.get(name));
        let threshold = attribute("tfrt.cost_threshold").and_then(Attribute::as_int).filter(|&cost| cost > 0);
        Self {
            threshold: threshold.map(i64::cast_unsigned),
            merge_inter_dependent: attribute("tfrt.merge_inter_dependent_streams")
                == Some(&Attribute::Bool(true)),
        }
    }
}

/// Ops are named by their positions in the block.
pub struct Streams {
    /// The stream of each op.
    pub of_op: Vec<usize>,
    /// By id. One that has been merged into another has no ops.
    pub all: Vec<Stream>,
    /// That of the terminator.
    pub root: usize,
}

#[derive(Clone, Default)]
pub struct Stream {
    pub cost: u64,
    pub ops: Vec<usize>,
    pub parent: Option<usize>,
    /// The op of the parent after which it starts, or `None` if it starts with the block.
    pub fork: Option<usize>,
    /// In the order of their first ops.
    pub children: Vec<usize>,
}

/// An op of unknown cost counts as just worth a stream.
pub fn analyze(module: &Module, block: Block, cost_of: &dyn Fn(Op) -> Option<u64>, rules: Rules) -> Streams {
    let ops = &module[block].ops;
    let cost = |position: usize| {
        let is_cheap = position + 1 == ops.len() || module[ops[position]].name == "tfrt.merge.chains";
        if is_cheap { 1 } else { cost_of(ops[position]).or(rules.threshold).unwrap_or(1) }
    };
    let nodes = hang(module, block, cost);
    let longest = nodes.iter().map(|node| node.path).max().unwrap_or(1);
    let mut merger = Merger {
        rules,
        threshold: rules.threshold.unwrap_or(longest),
        drafts: Vec::new(),
        draft_of: vec![0; nodes.len()],
    };
    (0..nodes.len()).rev().for_each(|index| merger.place(&nodes, index));

    let root = merger.resolve(merger.draft_of[0]);
    let mut streams = Streams { of_op: Vec::new(), all: vec![Stream::default(); merger.drafts.len()], root };
    streams.all[root].cost = merger.drafts[root].cost;
    for position in 0..ops.len() {
        let id = merger.resolve(merger.draft_of[position + 1]);
        if id != root && streams.all[id].ops.is_empty() {
            let fork = merger.drafts[id].fork.checked_sub(1);
            let parent = fork.map_or(root, |fork| streams.of_op[fork]);
            streams.all[id] =
                Stream { cost: merger.drafts[id].cost, parent: Some(parent), fork, ..Stream::default() };
            streams.all[parent].children.push(id);
        }
        streams.all[id].ops.push(position);
        streams.of_op.push(id);
    }
    streams
}

/// The first node stands for the start of the block, and the ops follow.
#[derive(Default)]
struct Node {
    cost: u64,
    /// The cost of the longest path that ends with it.
    path: u64,
    children: Vec<usize>,
    /// The other nodes that read its data.
    readers: Vec<usize>,
}

fn hang(module: &Module, block: Block, cost: impl Fn(usize) -> u64) -> Vec<Node> {
    let mut nodes = vec![Node { cost: 1, path: 1, ..Node::default() }];
    let mut node_of = HashMap::new();
    for (position, &op) in module[block].ops.iter().enumerate() {
        let (index, inputs) = (nodes.len(), captured(module, op));
        let sources = Vec::from_iter(inputs.iter().map(|value| node_of.get(value).copied().unwrap_or(0)));
        // A constant that costs nothing is no reason to wait.
        let parent = sources
            .iter()
            .rev()
            .copied()
            .filter(|&source| nodes[source].path > 0)
            .max_by_key(|&source| nodes[source].path);
        for (&source, &value) in sources.iter().zip(&inputs) {
            let is_chain = matches!(&module[value].ty, Type::Opaque(name) if name == "!tfrt.chain");
            if Some(source) != parent && !is_chain && nodes[source].path > 0 {
                nodes[source].readers.push(index);
            }
        }
        nodes[parent.unwrap_or(0)].children.push(index);
        let cost = cost(position);
        let path = parent.map_or(0, |parent| nodes[parent].path).saturating_add(cost);
        nodes.push(Node { cost, path, ..Node::default() });
        node_of.extend(module[op].results.iter().map(|&result| (result, index)));
    }
    nodes
}

#[derive(Default)]
struct Draft {
    cost: u64,
    /// The node that it forks from.
    fork: usize,
    merged_into: Option<usize>,
    /// The drafts that it exchanges data with.
    partners: Vec<usize>,
}

struct Merger {
    rules: Rules,
    threshold: u64,
    /// The first is the terminator's.
    drafts: Vec<Draft>,
    draft_of: Vec<usize>,
}

impl Merger {
    fn resolve(&mut self, id: usize) -> usize {
        let last = std::iter::successors(Some(id), |&id| self.drafts[id].merged_into).last().unwrap_or(id);
        let mut step = id;
        while step != last {
            step = self.drafts[step].merged_into.replace(last).unwrap_or(last);
        }
        last
    }

    fn merge(&mut self, from: usize, into: usize) {
        let Draft { cost, mut partners, .. } = std::mem::take(&mut self.drafts[from]);
        self.drafts[from].merged_into = Some(into);
        let target = &mut self.drafts[into];
        if partners.len() > target.partners.len() {
            std::mem::swap(&mut partners, &mut target.partners);
        }
        target.partners.extend(partners);
        target.cost = target.cost.saturating_add(cost);
    }

    /// Whether a draft that forks after `path` is worth a thread. Without a stated threshold, `added` counts too.
    fn is_full(&self, path: u64, id: usize, added: u64) -> bool {
        let others = if self.rules.threshold.is_none() { path.saturating_add(added) } else { 0 };
        self.drafts[id].cost.saturating_add(others) >= self.threshold
    }

    /// The node's children have been placed already.
    fn place(&mut self, nodes: &[Node], index: usize) {
        let node = &nodes[index];
        let mut forks = Vec::from_iter(node.children.iter().map(|&child| self.draft_of[child]));
        forks.iter().for_each(|&id| self.drafts[id].fork = index);
        if self.rules.merge_inter_dependent && forks.len() > 1 {
            self.merge_partners(node.path, index, &forks);
            forks.retain(|&id| self.drafts[id].merged_into.is_none());
        }
        let (kept, bucket) = self.pour(node.path, forks);
        let with_terminator = (!kept.is_empty()).then(|| self.resolve(0)).filter(|id| kept.contains(id));
        let costliest = kept.iter().rev().copied().max_by_key(|&id| self.drafts[id].cost);
        let own = with_terminator.or(costliest).unwrap_or_else(|| {
            self.drafts.push(Draft::default());
            self.drafts.len() - 1
        });
        self.draft_of[index] = own;
        self.drafts[own].cost = self.drafts[own].cost.saturating_add(node.cost);
        for &reader in node.readers.iter().filter(|_| self.rules.merge_inter_dependent) {
            let other = self.draft_of[reader];
            let other =
                std::iter::successors(Some(other), |&id| self.drafts[id].merged_into).last().unwrap_or(other);
            self.drafts[own].partners.push(other);
            self.drafts[other].partners.push(own);
        }
        if let Some(rest) =
            bucket.filter(|&id| id != own && self.rules.threshold.is_some() && !self.is_full(0, id, 0))
        {
            self.merge(rest, own);
        }
    }

    fn merge_partners(&mut self, path: u64, fork: usize, forks: &[usize]) {
        let siblings = hashbrown::HashSet::<usize>::from_iter(forks.iter().copied());
        for &id in forks {
            for partner in self.drafts[id].partners.clone() {
                let partner = self.resolve(partner);
                let draft = &self.drafts[partner];
                if partner != id
                    && draft.fork == fork
                    && siblings.contains(&partner)
                    && draft.cost < self.threshold
                {
                    self.merge(partner, id);
                    if self.is_full(path, id, 0) {
                        break;
                    }
                }
            }
        }
    }

    /// Fills buckets with the cheap drafts, in order. Gives the drafts that are left, and the last bucket.
    fn pour(&mut self, path: u64, forks: Vec<usize>) -> (Vec<usize>, Option<usize>) {
        let (mut kept, mut bucket) = (Vec::new(), None);
        for id in forks {
            match bucket {
                _ if self.is_full(path, id, 0) => kept.push(id),
                Some(open) if !self.is_full(path, open, self.drafts[id].cost) => self.merge(id, open),
                _ => kept.push(*bucket.insert(id)),
            }
        }
        (kept, bucket)
    }
}

/// `tfrt-print-stream`: remarks on the stream of each function and of each op.
pub fn print(module: &mut Module, cx: &Context) -> Result<()> {
    for (_, function) in module.functions() {
        let body = module[function].regions[0];
        let streams =
            analyze(module, body, &|op| cost::declared(&module[op]), Rules::stated(module, function));
        let mut forks = HashMap::<_, Vec<_>>::new();
        for &child in streams.all.iter().flat_map(|stream| &stream.children) {
            forks.entry(streams.all[child].fork).or_default().push(child);
        }
        let ops = module[body].ops.iter().enumerate().map(|(position, &op)| (Some(position), op));
        for (position, op) in [(None, function)].into_iter().chain(ops) {
            let id = position.map_or(streams.root, |position| streams.of_op[position]);
            let Stream { cost, parent, .. } = streams.all[id];
            let parent = parent.map_or(-1, usize::cast_signed);
            let children =
                forks.get(&position).map(|ids| format!(", child streams: {ids:?}")).unwrap_or_default();
            cx.remark(
                &module[op].location,
                format!("stream id: {id}, stream cost: {cost}, parent stream: {parent}{children}"),
            );
        }
    }
    Ok(())
}
