//! Progress on standard error. It is drawn only on a terminal, and leaves nothing behind.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::console::Console;

/// Counts `unit`s, towards `total` if that is known.
pub(crate) fn bar(console: &Console, unit: &str, total: Option<u64>) -> ProgressBar {
    if console.is_json() {
        return ProgressBar::hidden();
    }
    let bar = ProgressBar::no_length().with_finish(ProgressFinish::AndClear);
    restart(&bar, unit, total);
    bar.enable_steady_tick(Duration::from_millis(200));
    bar
}

/// Uses the bar for another stage of the work.
pub(crate) fn restart(bar: &ProgressBar, unit: &str, total: Option<u64>) {
    let template = match total {
        Some(_) => format!("{{msg}} {{wide_bar}} {{human_pos}}/{{human_len}} {unit}, {{eta}} left"),
        None => format!("{{spinner}} {{msg}} {{human_pos}} {unit} in {{elapsed}}"),
    };
    if let Ok(style) = ProgressStyle::with_template(&template) {
        bar.set_style(style);
    }
    match total {
        Some(total) => bar.set_length(total),
        None => bar.unset_length(),
    }
    bar.reset();
}
