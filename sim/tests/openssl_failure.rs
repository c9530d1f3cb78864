//! A process of its own, since unloading OpenSSL's provider would break every other test in it.

use std::time::Duration;

use openssl::provider::Provider;
use totemiba::wire::seal::Protection;
use totemiba_sim::cluster::Cluster;
use totemiba_sim::fabric::Personality;
use totemiba_sim::setup::Setup;

#[test]
fn a_failure_of_openssl_is_logged_once_and_is_not_called_a_forgery() {
    let load = || Provider::try_load(None, "default", false).unwrap();
    let provider = load();
    let setup = Setup {
        protection: Protection::Require,
        ..Setup::new(Personality::Roce, 2)
    };
    let mut cluster = Cluster::new(setup, 0, false);
    cluster.start_all();

    drop(provider);
    cluster.run_for(Duration::from_secs(3)).unwrap();
    assert!(!cluster.is_whole());
    for id in cluster.everyone() {
        let log = cluster.process(id).host().log.borrow();
        let drops = log.iter().filter(|it| it.text.starts_with("dropping"));
        let texts: Vec<_> = drops.map(|line| &line.text).collect();
        assert!(
            matches!(texts[..], [only] if only.contains("OpenSSL fails to seal or open (error:")),
            "{texts:#?}"
        );
    }

    let _provider = load();
    cluster.run_for(Duration::from_secs(3)).unwrap();
    assert!(cluster.is_whole());
}
