//! Suggestions for a misspelled name.

/// The end of an error message: `; the nearest names are [...]`, or nothing if none is near.
pub fn nearest<'a>(name: &str, names: impl Iterator<Item = &'a str>) -> String {
    /// Comparing takes the product of the lengths, so only the ends of long names are compared.
    fn tail(name: &str) -> String {
        name[name.floor_char_boundary(name.len().saturating_sub(64))..].to_lowercase()
    }
    let wanted = tail(name);
    let likeness = |other: String| {
        // People leave out the start of a long name, and may misspell the rest.
        let end = &other[other.floor_char_boundary(other.len().saturating_sub(wanted.len()))..];
        let is_part = other.contains(&wanted) || strsim::normalized_damerau_levenshtein(&wanted, end) >= 0.8;
        let floor = if is_part { 0.5 } else { 0.0 };
        floor + strsim::normalized_damerau_levenshtein(&wanted, &other)
    };
    let scored = names.map(|name| (likeness(tail(name)), name));
    let mut near: Vec<_> = scored.filter(|(score, _)| *score >= 0.5).collect();
    near.sort_by(|a, b| b.0.total_cmp(&a.0));
    let near: Vec<_> = near.iter().take(3).map(|(_, name)| name).collect();
    if near.is_empty() { String::new() } else { format!("; the nearest names are {near:?}") }
}
