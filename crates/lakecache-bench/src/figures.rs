//! Summing up repeated measurements.

/// Of an even number, the upper of the two in the middle.
pub fn median(figures: impl IntoIterator<Item = f64>) -> f64 {
    let mut figures: Vec<_> = figures.into_iter().collect();
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

/// The median with the range of the runs, such as `2.4 (2.2 to 2.9)`.
pub fn with_range(runs: &[f64], decimals: usize) -> String {
    let least = runs.iter().copied().fold(f64::INFINITY, f64::min);
    let most = runs.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    format!("{:.decimals$} ({least:.decimals$} to {most:.decimals$})", median(runs.to_vec()))
}

/// The ratio in each round, as their median with their range.
pub fn ratios(ours: &[f64], theirs: &[f64]) -> String {
    with_range(&ours.iter().zip(theirs).map(|(ours, theirs)| ours / theirs).collect::<Vec<_>>(), 2)
}
