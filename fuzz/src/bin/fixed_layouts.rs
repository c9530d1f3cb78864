//! These parsers only read fields at fixed offsets, so each input can afford to meet them all.

#![no_main]

use totemiba_fuzz::checks::frames;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    frames::bundle(input);
    frames::greeting(input);
    frames::heartbeat(input);
    frames::hello(input);
    frames::probe(input);
    frames::relay(input);
    frames::route_header(input);
    frames::signal(input);
    frames::tunnel(input);
    totemiba_fuzz::ctl::ping(input);
});
