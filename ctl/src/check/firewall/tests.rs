use super::*;

const PEER: &str = "192.0.2.2";
const LOCAL: &str = "192.0.2.1";

fn incoming<'a>(interface: &'a str, source: &str, destination: &str) -> Packet<'a> {
    Packet {
        direction: Direction::In,
        interface,
        source: source.parse().ok(),
        destination: destination.parse().ok(),
    }
}

#[test]
fn nftables_rules_are_followed_through_chains_sets_and_maps() {
    let read = |ipv6| nftables::read(include_str!("zones.json"), ipv6).unwrap();
    let zones = Some("inet zones input");
    for (interface, source, destination, dropper) in [
        ("open", PEER, LOCAL, None),
        ("usual", PEER, LOCAL, zones),
        ("left", PEER, LOCAL, None),
        ("other", PEER, LOCAL, zones),
        ("trusted0", PEER, LOCAL, None),
        ("trusted1", PEER, LOCAL, Some("ip second input")),
        ("listed", "192.0.2.7", LOCAL, None),
        ("listed", "192.0.2.8", LOCAL, zones),
        ("listed", "192.0.2.30", LOCAL, None),
        ("listed", "not known", LOCAL, None),
        ("listed", "2001:db8::2", "2001:db8::1", None),
        ("listed", "2001:db8:1::2", "2001:db8::1", zones),
        ("unicast", PEER, LOCAL, None),
        ("unicast", PEER, "239.1.1.1", zones),
        ("marked", PEER, LOCAL, None),
        ("early", PEER, LOCAL, zones),
        ("early", "2001:db8::2", "2001:db8::1", None),
    ] {
        let rules = read(destination.contains(':'));
        let found = rules.dropper(incoming(interface, source, destination));
        assert_eq!(found, dropper, "{interface}, from {source}");
    }
    let outgoing = |interface| Packet {
        direction: Direction::Out,
        ..incoming(interface, LOCAL, PEER)
    };
    let rules = read(false);
    assert_eq!(rules.dropper(outgoing("open")), Some("ip second output"));
    assert_eq!(rules.dropper(outgoing("usual")), None);
}

#[test]
fn iptables_drops_a_packet_only_if_no_rule_can_let_it_in() {
    for (rule, passes) in [
        ("-p udp -m udp --dport 5404:5405 -j RETURN", false),
        ("-p udp -m udp --dport 4791 -j RETURN", true),
        ("-p tcp -m tcp --dport 4791 -j ACCEPT", false),
        ("-p udp -m multiport --dports 53,4000:5000 -j ACCEPT", true),
        ("-p udp -m udp ! --dport 4791 -j ACCEPT", false),
        ("-s 192.0.2.0/24 -d 192.0.2.1/32 -j ACCEPT", true),
        ("-s 192.0.2.3/32 -j ACCEPT", false),
        ("! -s 192.0.2.3/32 -j ACCEPT", true),
        ("-d 224.0.0.0/4 -j ACCEPT", false),
        ("-i eth+ -j ACCEPT", true),
        ("-i lo -m comment --comment \"-j ACCEPT\" -j ACCEPT", false),
        (
            "-m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT",
            false,
        ),
        ("-m state --state NEW -j ACCEPT", true),
        ("-m set --match-set peers src -j ACCEPT", true),
        ("-p tcp -m set --match-set peers src -j ACCEPT", false),
        ("-j LOG --log-prefix \"in: \"", false),
        ("-j NFQUEUE --queue-num 1", true),
        ("-g empty", true),
        ("-j empty", false),
    ] {
        let rules = iptables::read(&format!(
            "*filter\n:INPUT ACCEPT [0:0]\n:FORWARD DROP [0:0]\n:host - [0:0]\n:empty - [0:0]\n\
             -A INPUT -m addrtype --dst-type BROADCAST -j DROP\n-A INPUT -j host\n\
             -A host {rule}\n-A host -j REJECT --reject-with icmp-host-prohibited\nCOMMIT\n"
        ));
        let found = rules.dropper(incoming("eth0", PEER, LOCAL));
        assert_eq!(found, (!passes).then_some("filter host"), "{rule}");
    }
}
