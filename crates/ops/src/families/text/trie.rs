//! Double-array tries in the layout of the darts-clone library, in which tokenizers' models store them.

use tensor::{Result, ensure, error};

/// The longest key of a trie that is built here. The builder recurses once for each byte.
pub const MAX_KEY_BYTES: usize = 1024;

/// A view of the units. They are not trusted: a step that leaves them finds nothing.
#[derive(Clone, Copy)]
pub struct Trie<'a>(&'a [[u8; 4]]);

impl<'a> Trie<'a> {
    pub const ROOT: u32 = 0;

    pub fn new(bytes: &'a [u8]) -> Self {
        Self(bytes.as_chunks().0)
    }

    #[inline]
    fn unit(self, node: u32) -> Option<u32> {
        self.0.get(node as usize).copied().map(u32::from_le_bytes)
    }

    /// The lengths and values of the keys below `node` that `text` starts with, from the shortest.
    #[inline]
    pub fn prefixes(self, node: u32, text: &[u8]) -> impl Iterator<Item = (usize, u32)> {
        let children = |node: u32, unit: u32| node ^ ((unit >> 10) << ((unit & 0x200) >> 6));
        let mut base = self.unit(node).map(|unit| children(node, unit));
        let steps = text.iter().zip(1..).map_while(move |(&byte, length)| {
            let node = base? ^ u32::from(byte);
            let unit = self.unit(node).filter(|unit| unit & 0x8000_00FF == u32::from(byte))?;
            base = Some(children(node, unit));
            let leaf = base.filter(|_| unit & 0x100 != 0).and_then(|leaf| self.unit(leaf));
            Some(leaf.map(|leaf| (length, leaf & 0x7FFF_FFFF)))
        });
        steps.flatten()
    }

    #[inline]
    pub fn longest_prefix(self, node: u32, text: &[u8]) -> Option<(usize, u32)> {
        self.prefixes(node, text).last()
    }
}

/// The units of a trie with these keys, which must differ. Those that hold a zero byte are left out.
pub fn build<'k>(entries: impl Iterator<Item = (&'k [u8], u32)>) -> Result<Vec<u8>> {
    let mut entries = Vec::from_iter(entries.filter(|(key, _)| !key.contains(&0)));
    let longest = entries.iter().map(|(key, _)| key.len()).max();
    let Some(longest) = longest else { return Ok(Vec::new()) };
    ensure!(longest <= MAX_KEY_BYTES, "a piece of {longest} bytes is over the limit of {MAX_KEY_BYTES}");
    entries.sort_unstable();
    yada::builder::DoubleArrayBuilder::build(&entries)
        .map_err(|cause| error!(ResourceExhausted, "the pieces do not fit a trie: {cause}"))
}
