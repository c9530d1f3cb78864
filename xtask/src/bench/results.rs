//! Samples, and their medians, spread and ratios.

use serde_json::{Value, json};

#[derive(Default)]
pub struct Results {
    pub measures: Vec<Measure>,
}

pub struct Measure {
    pub name: String,
    pub unit: String,
    /// Ratios are of the first to each of the others.
    pub series: Vec<Series>,
}

pub struct Series {
    pub contender: String,
    /// One for each turn, and never empty.
    samples: Vec<f64>,
}

impl Results {
    pub fn add(&mut self, name: &str, unit: &str, contender: &str, sample: f64) {
        let measure = find_or_push(
            &mut self.measures,
            |measure| measure.name == name,
            Measure {
                name: name.into(),
                unit: unit.into(),
                series: Vec::new(),
            },
        );
        let series = find_or_push(
            &mut measure.series,
            |series| series.contender == contender,
            Series {
                contender: contender.into(),
                samples: Vec::new(),
            },
        );
        series.samples.push(sample);
    }

    pub fn table(&self) -> String {
        let mut text = format!(
            "{:<28}{:>10}{:>22}{:>14}{:>14}{:>18}\n",
            "", "median", "least to most", "first / this", "turn by turn", "95% interval"
        );
        for measure in &self.measures {
            text += &format!("{} ({})\n", measure.name, measure.unit);
            for series in &measure.series {
                let [median, least, most] =
                    [series.median(), series.least(), series.most()].map(rounded);
                let [ratio, paired] = [measure.ratio(series), measure.paired_ratio(series)]
                    .map(|ratio| ratio.map_or(String::new(), |ratio| format!("{ratio:.2}")));
                let (name, spread) = (&series.contender, format!("{least} to {most}"));
                let interval = measure.interval(series);
                let interval = interval.map_or(String::new(), |[a, b]| format!("{a:.3} to {b:.3}"));
                text += &format!("  {name:<26}{median:>10}{spread:>22}{ratio:>14}{paired:>14}");
                text += &format!("{interval:>18}\n");
            }
        }
        text
    }

    pub fn json(&self) -> Value {
        let describe = |measure: &Measure| {
            let series = measure.series.iter().map(|series| {
                json!({
                    "contender": series.contender,
                    "median": series.median(),
                    "samples": sorted(series.samples.clone()),
                    "first_to_this": measure.ratio(series),
                    "turn_by_turn": measure.paired_ratio(series),
                    "interval": measure.interval(series),
                })
            });
            json!({ "measure": measure.name, "unit": measure.unit, "series": series.collect::<Value>() })
        };
        self.measures.iter().map(describe).collect()
    }
}

impl Measure {
    fn ratio(&self, series: &Series) -> Option<f64> {
        let first = &self.series[0];
        Some(first.median() / series.median())
            .filter(|ratio| ratio.is_finite() && first.contender != series.contender)
    }

    /// The ratios within each round, which a drifting machine disturbs less.
    fn paired_ratios(&self, series: &Series) -> Option<Vec<f64>> {
        self.ratio(series)?;
        let pairs = self.series[0].samples.iter().zip(&series.samples);
        Some(pairs.map(|(first, this)| first / this).collect())
    }

    fn paired_ratio(&self, series: &Series) -> Option<f64> {
        Some(median(self.paired_ratios(series)?)).filter(|ratio| ratio.is_finite())
    }

    /// A 95% confidence interval of the paired ratio, by the sign test. It takes six rounds.
    fn interval(&self, series: &Series) -> Option<[f64; 2]> {
        let ratios = sorted(self.paired_ratios(series)?);
        let count = ratios.len();
        // The chance that at most so many ratios lie below the true median, summed in logarithms.
        let (mut log_term, mut tail) = (count as f64 * 0.5_f64.ln(), 0.0);
        let rare = (0..count).take_while(|&below| {
            tail += log_term.exp();
            log_term += ((count - below) as f64 / (below + 1) as f64).ln();
            tail <= 0.025
        });
        let skipped = rare.last()?;
        Some([ratios[skipped], ratios[count - 1 - skipped]])
    }
}

impl Series {
    pub fn median(&self) -> f64 {
        median(self.samples.clone())
    }

    pub fn least(&self) -> f64 {
        self.samples.iter().copied().fold(f64::INFINITY, f64::min)
    }

    pub fn most(&self) -> f64 {
        self.samples
            .iter()
            .copied()
            .fold(f64::NEG_INFINITY, f64::max)
    }
}

fn sorted(mut values: Vec<f64>) -> Vec<f64> {
    values.sort_by(f64::total_cmp);
    values
}

fn median(values: Vec<f64>) -> f64 {
    let (count, values) = (values.len(), sorted(values));
    values[(count - 1) / 2].midpoint(values[count / 2])
}

pub fn rounded(value: f64) -> String {
    let decimals = match value.abs() {
        100.0.. => 0,
        10.0.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$}")
}

fn find_or_push<T>(items: &mut Vec<T>, is_wanted: impl Fn(&T) -> bool, new: T) -> &mut T {
    let index = items.iter().position(is_wanted).unwrap_or_else(|| {
        items.push(new);
        items.len() - 1
    });
    &mut items[index]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interleaved_samples_give_medians_and_the_ratio_of_the_first_to_the_others() {
        let mut results = Results::default();
        for (contender, sample) in [("a", 90.0), ("b", 3.0), ("a", 1.0), ("b", 1.0), ("a", 6.0)] {
            results.add("rate", "1/s", contender, sample);
        }
        let series = json!([
            { "contender": "a", "median": 6.0, "samples": [1.0, 6.0, 90.0], "first_to_this": null,
              "turn_by_turn": null, "interval": null },
            { "contender": "b", "median": 2.0, "samples": [1.0, 3.0], "first_to_this": 3.0,
              "turn_by_turn": 15.5, "interval": null },
        ]);
        assert_eq!(
            results.json(),
            json!([{ "measure": "rate", "unit": "1/s", "series": series }])
        );
    }

    #[test]
    fn the_interval_has_the_ranks_that_tables_of_the_sign_test_give() {
        let ranks = |rounds: u32| {
            let mut results = Results::default();
            for rank in (1..=rounds).rev() {
                results.add("rate", "1/s", "a", rank.into());
                results.add("rate", "1/s", "b", 1.0);
            }
            let measure = &results.measures[0];
            measure.interval(&measure.series[1])
        };
        assert_eq!(ranks(5), None);
        assert_eq!(
            [6, 12, 20, 100].map(ranks),
            [[1.0, 6.0], [3.0, 10.0], [6.0, 15.0], [40.0, 61.0]].map(Some)
        );
    }
}
