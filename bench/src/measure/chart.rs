//! A bar chart in SVG.

const WIDTH: f64 = 720.0;
const LABELS: f64 = 190.0;
const LONGEST_BAR: f64 = 400.0;
const ROW: usize = 32;

/// The scale fits the second largest value, and a bar that is far past it is cut off and says so.
pub(super) fn bars(title: &str, values: &[(&str, f64)]) -> String {
    let mut values = values.to_vec();
    values.sort_by(|a, b| a.1.total_cmp(&b.1));
    let scale = values.iter().nth_back(1).map_or(1.0, |(_, value)| value * 1.2);
    let rows = values.iter().enumerate().map(|(index, (name, value))| {
        let (top, length) = (48 + index * ROW, (value / scale).min(1.0) * LONGEST_BAR);
        let (line, colour) = (top + 16, if name.starts_with("Weave") { "#5550e6" } else { "#a6a8bd" });
        let note = if *value > scale { " (bar cut off)" } else { "" };
        format!(
            "<text x=\"{}\" y=\"{line}\" text-anchor=\"end\">{name}</text>\n\
             <rect x=\"{LABELS}\" y=\"{top}\" width=\"{length:.0}\" height=\"22\" rx=\"3\" fill=\"{colour}\"/>\n\
             <text x=\"{:.0}\" y=\"{line}\">{value:.0}{note}</text>\n",
            LABELS - 10.0,
            LABELS + length + 8.0,
        )
    });
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{}\" font-family=\"sans-serif\" font-size=\"13\">\n\
         <rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n\
         <text x=\"16\" y=\"28\" font-size=\"15\" font-weight=\"bold\">{title}</text>\n{}</svg>\n",
        56 + values.len() * ROW,
        rows.collect::<String>(),
    )
}
