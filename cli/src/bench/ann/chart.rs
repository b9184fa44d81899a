//! Recall against queries per second, with a line for each index.

use std::io::Write;

use anyhow::{Result, ensure};
use plotters::prelude::*;

const SIZE: (u32, u32) = (900, 560);
const LEGEND_WIDTH: u32 = 230;
const LEGEND_LINE: i32 = 22;
const LEGEND_CHARACTERS: usize = 26;
/// Okabe and Ito's colours, which people with colour blindness can tell apart.
const COLOURS: [(u8, u8, u8); 7] =
    [(0, 114, 178), (213, 94, 0), (0, 158, 115), (204, 121, 167), (230, 159, 0), (86, 180, 233), (0, 0, 0)];

#[derive(Clone, Copy)]
pub struct Point {
    pub recall: f64,
    pub queries_per_second: f64,
}

pub struct Line {
    pub name: String,
    pub points: Vec<Point>,
}

impl Line {
    /// The points that no other beats in both respects, by falling recall.
    fn front(&self) -> Vec<(f64, f64)> {
        let mut points: Vec<_> = self.points.iter().map(|point| (point.recall, point.queries_per_second)).collect();
        points.sort_by(|a, b| b.0.total_cmp(&a.0).then(b.1.total_cmp(&a.1)));
        points.dedup_by(|later, kept| later.1 <= kept.1);
        points
    }
}

/// XML has no way to write most control characters.
fn printable(text: &str) -> Vec<char> {
    text.chars().map(|c| if c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}') { ' ' } else { c }).collect()
}

fn abbreviated(count: &f64) -> String {
    let (scale, unit) = [(1e6, "M"), (1e3, "k")].into_iter().find(|(scale, _)| count >= scale).unwrap_or((1.0, ""));
    format!("{}{unit}", (count / scale) as f32)
}

pub fn write(title: &str, lines: &[Line], out: &mut impl Write) -> Result<()> {
    let lines: Vec<_> = lines.iter().filter(|line| !line.points.is_empty()).collect();
    ensure!(!lines.is_empty(), "no search was measured, so there is nothing to draw");
    let points = || lines.iter().flat_map(|line| &line.points);
    let least_recall = (points().map(|point| point.recall).fold(0.95, f64::min) * 20.0).floor() / 20.0;
    let speeds = || points().map(|point| point.queries_per_second.log10());
    let decades = [speeds().fold(f64::MAX, f64::min).floor(), speeds().fold(f64::MIN, f64::max).floor() + 1.0];
    let names: Vec<_> = lines.iter().map(|line| printable(&line.name)).collect();
    let legend_lines: usize = names.iter().map(|name| name.len().div_ceil(LEGEND_CHARACTERS).max(1)).sum();

    let mut svg = String::new();
    {
        let size = (SIZE.0, SIZE.1.max((legend_lines as u32 + 4) * LEGEND_LINE as u32));
        let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        page.fill(&WHITE)?;
        let (plot, legend) = page.split_horizontally(SIZE.0 - LEGEND_WIDTH);
        let recalls = least_recall - 0.02 * (1.0 - least_recall)..1.0 + 0.02 * (1.0 - least_recall);
        let mut chart = ChartBuilder::on(&plot)
            .caption(String::from_iter(printable(title)), ("sans-serif", 24))
            .margin(16)
            .x_label_area_size(48)
            .y_label_area_size(72)
            .build_cartesian_2d(recalls, (10f64.powf(decades[0])..10f64.powf(decades[1])).log_scale())?;
        let text = ("sans-serif", 16).into_font();
        let mut mesh = chart.configure_mesh();
        mesh.x_desc("Recall").y_desc("Queries per second").label_style(text.clone()).max_light_lines(0);
        mesh.x_label_formatter(&|recall| format!("{}", *recall as f32)).y_label_formatter(&abbreviated).draw()?;
        let mut y = 3 * LEGEND_LINE;
        for (number, (line, name)) in lines.iter().zip(&names).enumerate() {
            let (red, green, blue) = COLOURS[number % COLOURS.len()];
            let stroke = RGBColor(red, green, blue).stroke_width(2);
            let mark = if (number / COLOURS.len()).is_multiple_of(2) { stroke.filled() } else { stroke };
            chart.draw_series(LineSeries::new(line.front(), stroke))?;
            let dot = |point: &Point| Circle::new((point.recall, point.queries_per_second), 4, mark);
            chart.draw_series(line.points.iter().map(dot))?;
            legend.draw(&Circle::new((8, y + 6), 5, mark))?;
            for piece in name.chunks(LEGEND_CHARACTERS) {
                legend.draw(&Text::new(String::from_iter(piece), (22, y), text.clone()))?;
                y += LEGEND_LINE;
            }
        }
        page.present()?;
    }
    Ok(out.write_all(svg.as_bytes())?)
}
