//! The throughput of two rings that differ by a few percent.
//!
//! A machine's speed drifts by more than that from one second to the next. So each ring has a lab,
//! and the two run in alternate slices of time.

use anyhow::Result;
use totemiba_lab::{Lab, Meter};

use super::Results;
use super::cluster::{self, Entrant, IN_FLIGHT, RATE, SIZES, THREE, TURN};

/// One set of guests can be faster than another, so the rings change places within a round.
pub fn round(
    heat: &str,
    [first, second]: [&Lab; 2],
    [one, other]: [&Entrant; 2],
    results: &mut Results,
) -> Result<()> {
    let [one_there, other_there] = duel([(first, one), (second, other)])?;
    let [other_back, one_back] = duel([(first, other), (second, one)])?;
    for (entrant, there, back) in [(one, one_there, one_back), (other, other_there, other_back)] {
        for (((size, _), there), back) in SIZES[1..].iter().zip(there).zip(back) {
            results.add(
                &format!("{heat}, {size}"),
                RATE,
                &entrant.name,
                there.midpoint(back),
            );
        }
    }
    Ok(())
}

/// Each entrant's rate at each size.
fn duel([(one, first), (other, second)]: [(&Lab, &Entrant); 2]) -> Result<[Vec<f64>; 2]> {
    let mut rates = [Vec::new(), Vec::new()];
    cluster::turn(one, first, THREE, |one_meter| {
        cluster::turn(other, second, THREE, |other_meter| {
            let rings = [(one, one_meter), (other, other_meter)];
            for &(_, bytes) in &SIZES[1..] {
                let readings = Meter::saturate_in_slices(rings, bytes, IN_FLIGHT, 2 * TURN)?;
                for (rates, reading) in rates.iter_mut().zip(readings) {
                    rates.push(reading.per_second);
                }
            }
            Ok(())
        })
    })?;
    Ok(rates)
}
