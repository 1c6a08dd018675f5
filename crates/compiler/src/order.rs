use std::hash::Hash;

use hashbrown::HashMap;
use tensor::Result;

/// All that `roots` need, each after what it needs, and one that lies on a cycle. It keeps its own stack,
/// since graphs may be very deep.
pub fn post_order<K: Copy + Eq + Hash>(
    roots: impl IntoIterator<Item = K>,
    mut needs: impl FnMut(K) -> Result<Vec<K>>,
) -> Result<(Vec<K>, Option<K>)> {
    let (mut order, mut cyclic, mut is_done) = (Vec::new(), None, HashMap::new());
    let (mut roots, mut stack) = (roots.into_iter(), Vec::<(K, std::vec::IntoIter<K>)>::new());
    loop {
        let Some(next) = stack.last_mut().map_or_else(|| roots.next(), |(_, pending)| pending.next()) else {
            let Some((done, _)) = stack.pop() else { return Ok((order, cyclic)) };
            is_done.insert(done, true);
            order.push(done);
            continue;
        };
        match is_done.get(&next) {
            Some(true) => {}
            Some(false) => cyclic = Some(next),
            None => {
                is_done.insert(next, false);
                stack.push((next, needs(next)?.into_iter()));
            }
        }
    }
}
