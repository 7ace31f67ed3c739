//! Which samples a recording keeps, so that its size is bounded however long the job runs.

use super::Sample;

/// The most samples in a recording.
pub const LENGTH: usize = 72;
/// The newest are kept whatever they show.
pub const DETAIL: usize = 16;
/// What a flat stretch weighs, as a share of the peak. It keeps the samples of one evenly spaced.
const FLAT: f64 = 0.05;

/// Removes the sample that a chart of memory would miss least, and leaves the last place free. The first sample, the
/// peak and the last [`DETAIL`] stay.
pub fn thin(samples: &mut [Sample]) {
    let Some((peak, most)) = samples.iter().map(Sample::needed_bytes).enumerate().max_by_key(|(_, bytes)| *bytes)
    else {
        return;
    };
    let height = |sample: &Sample| sample.needed_bytes() as f64 / most.max(1) as f64;
    let weight = |[before, sample, after]: &[Sample; 3]| {
        let span = after.seconds - before.seconds;
        let on_the_line = height(before) * span + (height(after) - height(before)) * (sample.seconds - before.seconds);
        (height(sample) * span - on_the_line).abs() + FLAT * span
    };
    let older = samples.array_windows().zip(1..samples.len().saturating_sub(DETAIL));
    let weighed = older.filter(|(_, index)| *index != peak).map(|(three, index)| (weight(three), index));
    if let Some((_, least)) = weighed.min_by(|a, b| a.0.total_cmp(&b.0)) {
        samples.copy_within(least + 1.., least);
    }
}
