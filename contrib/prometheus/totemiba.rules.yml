# Alert rules for the metrics of `totemiba-ctl status --prometheus`. See docs/monitoring.md.
groups:
  - name: totemiba
    rules:
      - alert: TotemibaNotRunning
        expr: totemiba_rings == 0 and totemiba_rings_unanswered == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has no corosync that uses RDMA."
          description: Start corosync, and check that its file has iba_link or the iba transport.

      - alert: TotemibaNotAnswering
        expr: totemiba_rings_unanswered > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "corosync on {{ $labels.instance }} does not answer totemiba-ctl."
          description: The daemon is stopped or starved. totemiba-ctl status names its socket.

      # The collector goes on serving the last file, whose values would hide every other alert.
      - alert: TotemibaMetricsStale
        expr: time() - node_textfile_mtime_seconds{file=~"(.*/)?totemiba[.]prom"} > 300
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The totemiba metrics of {{ $labels.instance }} are more than 5 minutes old."
          description: Check the timer that writes totemiba.prom.

      - alert: TotemibaDown
        expr: totemiba_usable == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No path of {{ $labels.instance }} can carry ring {{ $labels.ring }}."
          description: totemiba-ctl status shows each path's last error.

      - alert: TotemibaOnKnet
        expr: totemiba_carrier_rdma == 0 unless ignoring (reason, nodeid) totemiba_carrier_knet_reason{reason="alone"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "knet carries the ring of {{ $labels.instance }}, in place of RDMA."
          description: totemiba-ctl status gives the reason, and the node that it concerns.

      - alert: TotemibaDegraded
        expr: totemiba_healthy == 0 and totemiba_usable == 1 unless totemiba_carrier_rdma == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Ring {{ $labels.ring }} of {{ $labels.instance }} is degraded."
          description: totemiba-ctl status names the path or the peer.

      - alert: TotemibaPeerRelayed
        expr: totemiba_peer_relayed == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} reaches {{ $labels.peer }} only through another node."
          description: Run totemiba-ctl ping on every node, and check the fabric between the two.

      - alert: TotemibaPeerUnreachable
        expr: totemiba_peer_reachable == 0 and totemiba_peer_running == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach {{ $labels.peer }}, where corosync runs."
          description: Run totemiba-ctl check on both nodes, and then totemiba-ctl ping.

      - alert: TotemibaCarrierFlapping
        expr: increase(totemiba_carrier_changes_total[30m]) > 10
        labels: {severity: warning}
        annotations:
          summary: "The ring of {{ $labels.instance }} keeps moving between RDMA and knet."
          description: corosync's log gives the reason for each move.

      - alert: TotemibaPathFlapping
        expr: increase(totemiba_migrations_total[30m]) > 5
        labels: {severity: warning}
        annotations:
          summary: "Ring {{ $labels.ring }} of {{ $labels.instance }} keeps moving between its paths."
          description: corosync's log gives the reason for each move. Check the cables and the switches.

      # A window of 5 minutes holds a single burst for less than the 10 that these two wait.
      - alert: TotemibaFramesRefused
        expr: rate(totemiba_path_drops_total{cause=~"forged|plaintext|sealed|unlisted|malformed"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing frames as {{ $labels.cause }}."
          description: Some node has another authkey, protection level, nodelist or corosync, or is no member.

      - alert: TotemibaFramesLost
        expr: rate(totemiba_path_drops_total{cause=~"send_queue|oversize|no_buffer|incomplete"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps losing frames as {{ $labels.cause }}."
          description: The manual page of totemiba-ctl explains each cause.
