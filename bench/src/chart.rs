//! Draws each ratio, its spread and its target, on a logarithmic scale.

use std::path::Path;

use anyhow::Result;
use plotters::{
    prelude::*,
    style::text_anchor::{HPos, Pos, VPos},
};

use crate::{report::digits, rounds::Comparison};

const MET: RGBColor = RGBColor(0x00, 0x72, 0xb2);
const MISSED: RGBColor = RGBColor(0xd5, 0x5e, 0x00);
const FONT: (&str, u32) = ("sans-serif", 16);

pub fn draw(comparisons: &[Comparison], file: &Path) -> Result<()> {
    let rows: Vec<_> = comparisons.iter().rev().filter_map(|c| Some((c, c.target?))).collect();
    let bounds = rows.iter().flat_map(|(each, target)| [each.ratio.low, each.ratio.high, *target]);
    let (low, high) = bounds.fold((0.5, 2.0), |(low, high), x| (x.min(low), x.max(high)));
    let (left, right, top) = (low / 1.2, high * 2.0, rows.len() as f64 - 0.5);

    let page = SVGBackend::new(file, (860, 100 + 28 * rows.len() as u32)).into_drawing_area();
    page.fill(&WHITE)?;
    let ticks = [0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0, 20.0, 50.0, 100.0, 200.0, 500.0];
    let ticks = ticks.into_iter().filter(|tick| (left..right).contains(tick)).collect();
    let mut chart = ChartBuilder::on(&page)
        .caption("Median and range of the rounds; a black mark is the target", FONT)
        .margin(12)
        .margin_left(290)
        .x_label_area_size(44)
        .build_cartesian_2d((left..right).log_scale().with_key_points(ticks), -0.5..top)?;
    chart
        .configure_mesh()
        .disable_y_mesh()
        .bold_line_style(BLACK.mix(0.12))
        .x_label_formatter(&|tick| format!("{tick}×"))
        .x_desc("kvbag's operations a second, over the peer's")
        .label_style(FONT)
        .draw()?;

    let text = |side| TextStyle::from(FONT).pos(Pos::new(side, VPos::Center));
    let area = chart.plotting_area();
    area.draw(&PathElement::new([(1.0, -0.5), (1.0, top)], BLACK.mix(0.5)))?;
    for (row, (Comparison { name, ratio, .. }, target)) in rows.into_iter().enumerate() {
        let (y, colour) = (row as f64, if ratio.median < target { MISSED } else { MET });
        area.draw(&PathElement::new(
            [(target, y - 0.3), (target, y + 0.3)],
            BLACK.stroke_width(2),
        ))?;
        area.draw(&PathElement::new([(ratio.low, y), (ratio.high, y)], colour.stroke_width(2)))?;
        area.draw(&Circle::new((ratio.median, y), 5, colour.filled()))?;
        let after = (ratio.high.max(target) * 1.12, y);
        area.draw(&Text::new(digits(ratio.median), after, text(HPos::Left)))?;
        let (edge, line) = chart.backend_coord(&(left, y));
        page.draw(&Text::new(name.as_str(), (edge - 10, line), text(HPos::Right)))?;
    }
    Ok(page.present()?)
}
