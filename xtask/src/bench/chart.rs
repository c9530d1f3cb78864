//! A bar chart, as SVG.

use super::results::{Results, rounded};

const WIDTH: u32 = 760;
const ROW: u32 = 18;
const BARS_START: f64 = 190.0;
const BARS_WIDTH: f64 = 500.0;

/// One group of bars, with a scale of its own, for each measure that has `unit`.
pub fn draw(results: &Results, unit: &str) -> String {
    let mut y = ROW;
    let mut body = format!(
        "<text x='8' y='{y}'>Median {unit}; lines span all turns. Software adapters in virtual machines, not hardware.</text>\n"
    );
    for measure in results
        .measures
        .iter()
        .filter(|measure| measure.unit == unit)
    {
        y += ROW * 3 / 2;
        body += &format!(
            "<text x='8' y='{y}' font-weight='bold'>{}</text>\n",
            measure.name
        );
        let longest = measure
            .series
            .iter()
            .map(|series| series.most())
            .fold(1.0, f64::max);
        let x = |value: f64| (BARS_START + BARS_WIDTH * value / longest).round();
        for (index, series) in measure.series.iter().enumerate() {
            y += ROW;
            let colour = if index == 0 { "#1f6fb2" } else { "#a9b4bd" };
            let (least, most, top, middle) = (x(series.least()), x(series.most()), y - 11, y - 4);
            body += &format!(
                "<text x='20' y='{y}'>{}</text>\
                 <rect x='{BARS_START}' y='{top}' width='{}' height='14' fill='{colour}'/>\
                 <path d='M{least} {middle}H{most}' stroke='black'/><text x='{}' y='{y}'>{}</text>\n",
                series.contender,
                x(series.median()) - BARS_START,
                most + 6.0,
                rounded(series.median()),
            );
        }
    }
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{}' font-family='sans-serif' font-size='12'>\n\
         <rect width='100%' height='100%' fill='white'/>\n{body}</svg>\n",
        y + ROW
    )
}
