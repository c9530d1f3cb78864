#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    totemiba_fuzz::framing::reassembly(input);
});
