# For `promtool test rules`. Samples are a minute apart. In each case, the alert fires for the
# instance `bad`, and stays quiet for the others.
rule_files: [totemiba.rules.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'totemiba_rings{instance="bad"}', values: 0x10}
      - {series: 'totemiba_rings_unanswered{instance="bad"}', values: 0x10}
      - {series: 'totemiba_rings{instance="restarted"}', values: 1x7 0x2}
      - {series: 'totemiba_rings_unanswered{instance="restarted"}', values: 0x10}
      - {series: 'totemiba_rings{instance="hung"}', values: 0x10}
      - {series: 'totemiba_rings_unanswered{instance="hung"}', values: 1x10}
    alert_rule_test:
      - alertname: TotemibaNotRunning
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations:
              summary: bad has no corosync that uses RDMA.
              description: Start corosync, and check that its file has iba_link or the iba transport.

  - interval: 1m
    input_series:
      - {series: 'totemiba_rings_unanswered{instance="bad"}', values: 1x10}
      - {series: 'totemiba_rings_unanswered{instance="sound"}', values: 0x10}
      - {series: 'totemiba_rings_unanswered{instance="once"}', values: 0x9 1}
    alert_rule_test:
      - alertname: TotemibaNotAnswering
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations:
              summary: corosync on bad does not answer totemiba-ctl.
              description: The daemon is stopped or starved. totemiba-ctl status names its socket.

  - interval: 1m
    input_series:
      - {series: 'node_textfile_mtime_seconds{instance="bad",file="/var/lib/node/totemiba.prom"}', values: 0x10}
      - {series: 'node_textfile_mtime_seconds{instance="sound",file="totemiba.prom"}', values: 0+60x10}
      - {series: 'node_textfile_mtime_seconds{instance="sound",file="apt.prom"}', values: 0x10}
    alert_rule_test:
      - alertname: TotemibaMetricsStale
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: bad, file: /var/lib/node/totemiba.prom, severity: warning}
            exp_annotations:
              summary: The totemiba metrics of bad are more than 5 minutes old.
              description: Check the timer that writes totemiba.prom.

  - interval: 1m
    input_series:
      - {series: 'totemiba_usable{instance="bad",ring="0"}', values: 0x10}
      - {series: 'totemiba_usable{instance="sound",ring="0"}', values: 1x10}
      - {series: 'totemiba_usable{instance="once",ring="0"}', values: 1x9 0}
    alert_rule_test:
      - alertname: TotemibaDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: bad, ring: 0, severity: critical}
            exp_annotations:
              summary: No path of bad can carry ring 0.
              description: totemiba-ctl status shows each path's last error.

  - interval: 1m
    input_series:
      - {series: 'totemiba_carrier_rdma{instance="bad"}', values: 0x10}
      - {series: 'totemiba_carrier_knet_reason{instance="bad",reason="unreachable",nodeid="2"}', values: 1 stale 1 stale 1 stale 1 stale 1 stale 1}
      - {series: 'totemiba_carrier_knet_reason{instance="bad",reason="waiting"}', values: stale 1 stale 1 stale 1 stale 1 stale 1 stale}
      - {series: 'totemiba_carrier_rdma{instance="alone"}', values: 0x10}
      - {series: 'totemiba_carrier_knet_reason{instance="alone",reason="alone"}', values: 1x10}
      - {series: 'totemiba_carrier_rdma{instance="sound"}', values: 1x10}
      - {series: 'totemiba_carrier_rdma{instance="briefly"}', values: 1x7 0x2}
    alert_rule_test:
      - alertname: TotemibaOnKnet
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: knet carries the ring of bad, in place of RDMA.
              description: totemiba-ctl status gives the reason, and the node that it concerns.

  - interval: 1m
    input_series:
      - {series: 'totemiba_healthy{instance="bad",ring="0"}', values: 0x10}
      - {series: 'totemiba_usable{instance="bad",ring="0"}', values: 1x10}
      - {series: 'totemiba_healthy{instance="down",ring="0"}', values: 0x10}
      - {series: 'totemiba_usable{instance="down",ring="0"}', values: 0x10}
      - {series: 'totemiba_healthy{instance="on-knet",ring="0"}', values: 0x10}
      - {series: 'totemiba_usable{instance="on-knet",ring="0"}', values: 1x10}
      - {series: 'totemiba_carrier_rdma{instance="on-knet",ring="0"}', values: 0x10}
      - {series: 'totemiba_healthy{instance="briefly",ring="0"}', values: 1x7 0x2}
      - {series: 'totemiba_usable{instance="briefly",ring="0"}', values: 1x10}
    alert_rule_test:
      - alertname: TotemibaDegraded
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: bad, ring: 0, severity: warning}
            exp_annotations:
              summary: Ring 0 of bad is degraded.
              description: totemiba-ctl status names the path or the peer.

  - interval: 1m
    input_series:
      - {series: 'totemiba_peer_relayed{instance="bad",peer="192.0.2.2"}', values: 1x10}
      - {series: 'totemiba_peer_relayed{instance="briefly",peer="192.0.2.2"}', values: 0x7 1x2}
    alert_rule_test:
      - alertname: TotemibaPeerRelayed
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: bad, peer: 192.0.2.2, severity: warning}
            exp_annotations:
              summary: bad reaches 192.0.2.2 only through another node.
              description: Run totemiba-ctl ping on every node, and check the fabric between the two.

  - interval: 1m
    input_series:
      - {series: 'totemiba_peer_reachable{instance="bad",peer="192.0.2.2"}', values: 0x10}
      - {series: 'totemiba_peer_running{instance="bad",peer="192.0.2.2"}', values: 1x10}
      - {series: 'totemiba_peer_reachable{instance="stopped",peer="192.0.2.2"}', values: 0x10}
      - {series: 'totemiba_peer_running{instance="stopped",peer="192.0.2.2"}', values: 0x10}
      - {series: 'totemiba_peer_reachable{instance="unknown",peer="192.0.2.2"}', values: 0x10}
      - {series: 'totemiba_peer_reachable{instance="briefly",peer="192.0.2.2"}', values: 1x7 0x2}
      - {series: 'totemiba_peer_running{instance="briefly",peer="192.0.2.2"}', values: 1x10}
    alert_rule_test:
      - alertname: TotemibaPeerUnreachable
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: bad, peer: 192.0.2.2, severity: warning}
            exp_annotations:
              summary: bad cannot reach 192.0.2.2, where corosync runs.
              description: Run totemiba-ctl check on both nodes, and then totemiba-ctl ping.

  - interval: 1m
    input_series:
      - {series: 'totemiba_carrier_changes_total{instance="bad"}', values: 0+1x30}
      - {series: 'totemiba_carrier_changes_total{instance="restarted"}', values: 41x10 1x9 5x9}
    alert_rule_test:
      - alertname: TotemibaCarrierFlapping
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations:
              summary: The ring of bad keeps moving between RDMA and knet.
              description: corosync's log gives the reason for each move.

  - interval: 1m
    input_series:
      - {series: 'totemiba_migrations_total{instance="bad",ring="0"}', values: 0+1x6 6x23}
      - {series: 'totemiba_migrations_total{instance="there-and-back",ring="0"}', values: 40x10 41x9 42x9}
    alert_rule_test:
      - alertname: TotemibaPathFlapping
        eval_time: 30m
        exp_alerts:
          - exp_labels: {instance: bad, ring: 0, severity: warning}
            exp_annotations:
              summary: Ring 0 of bad keeps moving between its paths.
              description: corosync's log gives the reason for each move. Check the cables and the switches.

  - interval: 1m
    input_series:
      - {series: 'totemiba_path_drops_total{instance="bad",cause="forged"}', values: 0+1x20}
      - {series: 'totemiba_path_drops_total{instance="burst",cause="forged"}', values: 0x17 500x2}
      - {series: 'totemiba_path_drops_total{instance="earlier",cause="forged"}', values: 500x20}
      - {series: 'totemiba_path_drops_total{instance="shared-group",cause="foreign"}', values: 0+100x20}
    alert_rule_test:
      - alertname: TotemibaFramesRefused
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, cause: forged, severity: warning}
            exp_annotations:
              summary: bad keeps refusing frames as forged.
              description: Some node has another authkey, protection level, nodelist or corosync, or is no member.

  - interval: 1m
    input_series:
      - {series: 'totemiba_path_drops_total{instance="bad",cause="incomplete"}', values: 0+1x20}
      - {series: 'totemiba_path_drops_total{instance="burst",cause="incomplete"}', values: 0x17 500x2}
      - {series: 'totemiba_path_drops_total{instance="port-down",cause="no_route"}', values: 0+100x20}
    alert_rule_test:
      - alertname: TotemibaFramesLost
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: bad, cause: incomplete, severity: warning}
            exp_annotations:
              summary: bad keeps losing frames as incomplete.
              description: The manual page of totemiba-ctl explains each cause.
