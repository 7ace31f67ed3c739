//! What a job is given and gives back: its [`Scratch`], [inputs](fetch), [outputs](output) and [images](image).
//!
//! Every call blocks, and none is cancelled from inside: the caller runs the long ones in a process that it can kill.
//! Whatever such a death leaves is in the scratch, or is found by [`fetch::Cache::trim`], [`image::Store::release`] and
//! [`output::discard`]. An error's text is one line for a person, and holds no credentials.

pub mod claim;
pub mod disk;
mod download;
mod error;
mod fence;
pub mod fetch;
pub mod http;
pub mod image;
pub mod output;
pub mod resolver;
mod rights;
mod scratch;
mod settings;
mod stream;
pub mod tree;
mod unpack;

pub use error::Context;
pub use indicatif::ProgressBar;
pub use rights::{Rights, on_own_thread};
pub use scratch::Scratch;
pub use settings::Settings;

/// A progress bar for downloads, which shows when standard error is a terminal.
pub fn progress_bar() -> ProgressBar {
    let template = "jobcell: {msg:.40!} {wide_bar} {binary_bytes} of {binary_total_bytes}, {binary_bytes_per_sec}";
    let style = indicatif::ProgressStyle::with_template(template).expect("the template is well formed");
    ProgressBar::new(0).with_style(style).with_finish(indicatif::ProgressFinish::AndClear)
}
