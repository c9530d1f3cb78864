//! Seeded property tests of every parser, and what corosync's own messages must get past.

mod checks;
mod totem;

use checks::frames;
use totemiba::fabric::MTU_MAX;

/// Runs `check` on random bytes of each length up to the MTU, and on many more short inputs.
fn sweep(check: fn(&[u8]) -> bool) {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut bytes, mut accepted) = ([0; MTU_MAX], 0);
    for len in (0..=MTU_MAX).chain((0..4000).map(|round| round % 48)) {
        random.fill(&mut bytes[..len]);
        accepted += u32::from(check(&bytes[..len]));
    }
    assert!(accepted >= 25, "only {accepted} inputs got past the parser");
}

macro_rules! sweeps {
    ($($name:ident: $check:path,)*) => {$(
        #[test]
        fn $name() {
            sweep($check);
        }
    )*};
}

sweeps! {
    any_bundle: frames::bundle,
    any_fragment: frames::fragment,
    any_greeting: frames::greeting,
    any_heartbeat: frames::heartbeat,
    any_hello: frames::hello,
    any_probe: frames::probe,
    any_relayed_message: frames::relay,
    any_route_header: frames::route_header,
    any_sealed_frame: frames::seal,
    any_settings_file: checks::settings::check,
    any_signal: frames::signal,
    any_totem_message: checks::totem::check,
    any_tunnel: frames::tunnel,
}
