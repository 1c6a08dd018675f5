//! Finding the greatest elements of a row. Of equal elements, the earlier ranks first.

use crate::families::number::Real;

/// A row is first reduced to the maxima of blocks of this many elements.
const BLOCK: usize = 64;
const LANES: usize = 8;

/// A value and its position, as one number that is lower for the better of two.
pub type Rank = u128;

#[inline]
fn rank<T: Real>(value: T, position: usize) -> Rank {
    Rank::from(!value.ordinal()) << 64 | position as Rank
}

fn position(rank: Rank) -> usize {
    rank as u64 as usize
}

/// Leaves the best `count` ranks, of which the worst is the last.
fn keep_best(ranks: &mut Vec<Rank>, count: usize) {
    ranks.select_nth_unstable(count - 1);
    ranks.truncate(count);
}

/// Ignores NaN. The lanes are independent, so that this compiles to vector code.
#[inline]
fn maximum<T: Real>(block: &[T; BLOCK]) -> T {
    let larger = |a: T, b: T| if b > a { b } else { a };
    let mut lanes = [T::LEAST; LANES];
    for group in block.as_chunks::<LANES>().0 {
        lanes = std::array::from_fn(|lane| larger(lanes[lane], group[lane]));
    }
    let [a, b, c, d]: [T; LANES / 2] =
        std::array::from_fn(|lane| larger(lanes[lane], lanes[lane + LANES / 2]));
    larger(larger(a, c), larger(b, d))
}

/// Writes the positions of the greatest elements. There must be room for one, and for no more than `row` has.
pub fn top<T: Real>(row: &[T], sorted: bool, ranks: &mut Vec<Rank>, out: &mut [i64]) {
    let k = out.len();
    let sorted = sorted || k == 1 || k == row.len();
    if !sorted || row.iter().take(k + 1).any(|x| x.is_unordered()) {
        let precedes = |a: i64, b: i64| match row[a as usize].partial_cmp(&row[b as usize]) {
            Some(order) if order.is_ne() => order.is_gt(),
            _ => a < b,
        };
        return Heap { precedes: &precedes }.top(row.len(), sorted, out);
    }

    // The best k elements lie in the k blocks with the best maxima, and none is below the worst of those.
    let (blocks, _) = row.as_chunks::<BLOCK>();
    let (mut threshold, mut rest) = (T::LEAST, 0);
    ranks.clear();
    if blocks.len() > k {
        ranks.extend(blocks.iter().zip(0..).map(|(block, number)| rank(maximum(block), number)));
        keep_best(ranks, k);
        (threshold, rest) = (maximum(&blocks[position(ranks[k - 1])]), blocks.len() * BLOCK);
    }
    let chosen = ranks.len();
    for index in 0..=chosen {
        let start = if index < chosen { position(ranks[index]) * BLOCK } else { rest };
        let end = if index < chosen { start + BLOCK } else { row.len() };
        ranks.extend((start..end).filter(|&at| row[at] >= threshold).map(|at| rank(row[at], at)));
    }
    ranks.drain(..chosen);
    write_best(ranks, out);
}

fn write_best(ranks: &mut Vec<Rank>, out: &mut [i64]) {
    keep_best(ranks, out.len());
    ranks.sort_unstable();
    out.iter_mut().zip(ranks).for_each(|(slot, rank)| *slot = position(*rank) as i64);
}

/// The position of the element that has `n` others before it in descending order.
pub fn nth<T: Real>(row: &[T], n: usize, ranks: &mut Vec<Rank>) -> usize {
    ranks.clear();
    ranks.extend(row.iter().zip(0..).map(|(&x, at)| rank(x, at)));
    keep_best(ranks, n + 1);
    position(ranks[n])
}

/// A binary heap of positions with the worst on top. The order of TensorFlow's unsorted results, and where it
/// puts a NaN, follow from the steps of its heap, so this one takes the same.
struct Heap<'a> {
    precedes: &'a dyn Fn(i64, i64) -> bool,
}

impl Heap<'_> {
    fn top(&self, length: usize, sorted: bool, out: &mut [i64]) {
        let k = out.len();
        let mut heap: Vec<_> = (0..length.min(k + 1) as i64).collect();
        (0..heap.len() / 2).rev().for_each(|parent| self.sink(&mut heap, parent));
        if length > k {
            self.pop(&mut heap);
            heap.pop();
        }
        for next in k as i64 + 1..length as i64 {
            if (self.precedes)(next, heap[0]) {
                self.pop(&mut heap);
                heap[k - 1] = next;
                self.raise(&mut heap, k - 1, 0);
            }
        }
        if sorted {
            (2..=k).rev().for_each(|end| self.pop(&mut heap[..end]));
        }
        out.copy_from_slice(&heap);
    }

    /// Moves the top to the end, and makes a heap of the rest.
    fn pop(&self, heap: &mut [i64]) {
        let last = heap.len() - 1;
        heap.swap(0, last);
        self.sink(&mut heap[..last], 0);
    }

    /// Takes an element down to a leaf, and then up as far as it belongs.
    fn sink(&self, heap: &mut [i64], start: usize) {
        let mut at = start;
        while 2 * at + 1 < heap.len() {
            let (left, right) = (2 * at + 1, 2 * at + 2);
            let child =
                if right == heap.len() || (self.precedes)(heap[right], heap[left]) { left } else { right };
            heap.swap(at, child);
            at = child;
        }
        self.raise(heap, at, start);
    }

    fn raise(&self, heap: &mut [i64], mut at: usize, top: usize) {
        while at > top && (self.precedes)(heap[(at - 1) / 2], heap[at]) {
            heap.swap(at, (at - 1) / 2);
            at = (at - 1) / 2;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_rows_rank_as_a_stable_sort_does() {
        for (length, distinct, k) in
            [(5000, 7, 20), (5000, 4001, 50), (1300, 997, 1), (700, 1, 10), (999, 500, 999)]
        {
            let row: Vec<_> =
                (0..length).map(|at| (at * 2_654_435_761_u64 % distinct) as f32 - 3.0).collect();
            let mut expected: Vec<_> = (0..length as i64).collect();
            expected.sort_by(|&a, &b| row[b as usize].total_cmp(&row[a as usize]));
            let mut got = vec![0; k];
            top(&row, true, &mut Vec::new(), &mut got);
            assert_eq!(got, expected[..k], "{k} of {length}");
        }
    }
}
