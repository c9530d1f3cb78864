//! Runs seeds, replays one with its trace, prints their digests, or measures a rejoin or a start.

use std::cell::Cell;
use std::io::{self, Write};
use std::ops::Range;
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;
use std::{panic, thread};

use clap::{ArgGroup, Parser};
use totemiba_sim::agenda::ms;
use totemiba_sim::{random_run, rejoin, scale};

/// Runs totemiba's ring on a seeded fabric in virtual time
#[derive(Parser)]
#[command(group(ArgGroup::new("task").required(true)))]
struct Arguments {
    /// Replay one seed and print its trace
    #[arg(long, group = "task")]
    seed: Option<u64>,
    /// Run the seeds from A up to, but not including, B
    #[arg(long, group = "task", value_name = "A..B", value_parser = parse_range)]
    seeds: Option<Range<u64>>,
    /// Print a digest of the behaviour of each seed from A up to, but not including, B
    #[arg(long, group = "task", value_name = "A..B", value_parser = parse_range)]
    digests: Option<Range<u64>>,
    /// Threads to run seeds on
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    jobs: u16,
    /// Print the rejoin time after a client reregister, with and without the pin
    #[arg(long, group = "task")]
    rejoin: bool,
    /// Start this many nodes at once, and print the time to their ring
    #[arg(long, group = "task", value_name = "NODES", value_parser = clap::value_parser!(u32).range(1..=384))]
    ring_of: Option<u32>,
}

thread_local! {
    /// Release builds abort on a panic, so only the hook can name the seed.
    static SEED: Cell<u64> = const { Cell::new(0) };
}

fn parse_range(text: &str) -> Result<Range<u64>, String> {
    let bounds = text
        .split_once("..")
        .and_then(|(a, b)| Some(a.parse().ok()?..b.parse().ok()?));
    bounds
        .filter(|range| !range.is_empty())
        .ok_or("expected A..B, with A less than B".into())
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let verdict = match (arguments.seed, arguments.seeds, arguments.digests) {
        (Some(seed), ..) => replay(seed),
        (_, Some(seeds), _) => sweep(seeds, arguments.jobs),
        (.., Some(seeds)) => print_digests(seeds),
        _ => arguments
            .ring_of
            .map_or_else(print_rejoin_times, print_start),
    };
    verdict.map_or_else(
        |complaint| {
            eprintln!("{complaint}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn replay(seed: u64) -> Result<(), String> {
    let outcome = random_run::run(seed, true);
    // A pager may close the pipe early.
    let _ = io::stdout().write_all(outcome.trace.unwrap_or_default().as_bytes());
    outcome
        .verdict
        .map_err(|complaint| format!("seed {seed} fails {complaint}"))
}

fn sweep(seeds: Range<u64>, jobs: u16) -> Result<(), String> {
    let usual_hook = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        eprintln!("seed {} panics", SEED.get());
        usual_hook(info);
    }));
    let (next, failures, start) = (
        AtomicU64::new(seeds.start),
        AtomicU64::new(0),
        Instant::now(),
    );
    let work = || {
        let claims = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        for seed in claims.take_while(|seed| seeds.contains(seed)) {
            SEED.set(seed);
            if let Err(complaint) = random_run::run(seed, false).verdict {
                println!("seed {seed} fails {complaint}");
                failures.fetch_add(1, Ordering::Relaxed);
            }
        }
    };
    thread::scope(|scope| (0..jobs).for_each(|_| _ = scope.spawn(work)));
    let (count, elapsed) = (seeds.end - seeds.start, start.elapsed());
    let each = elapsed.div_f64(count as f64);
    println!("{count} seeds in {elapsed:.1?}, {each:.2?} each");
    match failures.into_inner() {
        0 => Ok(()),
        failures => Err(format!("{failures} failed; replay one with --seed")),
    }
}

fn print_digests(mut seeds: Range<u64>) -> Result<(), String> {
    let digest = |seed| random_run::run(seed, false).digest;
    seeds
        .try_for_each(|seed| writeln!(io::stdout(), "{seed} {:016x}", digest(seed)))
        .map_err(|error| format!("cannot print the digests: {error}"))
}

fn print_rejoin_times() -> Result<(), String> {
    println!(
        "Simulated time from the subnet manager accepting joins until three nodes have rejoined"
    );
    println!(
        "{:>17} {:>12} {:>12}",
        "joins refused for", "without pin", "with pin"
    );
    for busy in [50, 2500, 7000, 16_000] {
        let (plain, pinned) = (
            rejoin::measure(ms(busy), false)?,
            rejoin::measure(ms(busy), true)?,
        );
        println!(
            "{busy:>14} ms {:>9} ms {:>9} ms",
            plain.as_millis(),
            pinned.as_millis()
        );
    }
    Ok(())
}

fn print_start(nodes: u32) -> Result<(), String> {
    let (time, requests) = scale::measure(nodes)?;
    println!(
        "{nodes} nodes form a ring in {time:?}, with {requests} requests to the subnet manager"
    );
    Ok(())
}
