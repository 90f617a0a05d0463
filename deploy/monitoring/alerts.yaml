# A Prometheus rule file. Scrape each installation, that is each set of replicas with one leader, as a job of its own.
groups:
  - name: csi-zonekeeper
    rules:
      - alert: ZonekeeperDeadNodeNotFenced
        expr: max by (job, node) (zonekeeper_unfenced_node_attachments) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Node {{ $labels.node }} is not Ready, holds disks, and has not been fenced.
          runbook: docs/alerts.md#zonekeeperdeadnodenotfenced
      - alert: ZonekeeperUnattendedFailover
        expr: sum by (job) (increase(zonekeeper_unattended_failovers_total{mode="auto", result="started"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Pods were moved off a node that stopped answering. Check that its machine is off.
          runbook: docs/alerts.md#zonekeeperunattendedfailover
      - alert: ZonekeeperDetachStuck
        expr: time() - min by (job, node) (zonekeeper_oldest_detach_timestamp_seconds) > 300
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: A disk has been detaching from node {{ $labels.node }} for over 5 minutes.
          runbook: docs/alerts.md#zonekeeperdetachstuck
      - alert: ZonekeeperFailoverBlocked
        expr: max by (job, node, cause) (zonekeeper_failover_blocked) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The failover of node {{ $labels.node }} is blocked ({{ $labels.cause }}).
          runbook: docs/alerts.md#zonekeeperfailoverblocked
      - alert: ZonekeeperTaintOnReadyNode
        expr: max by (job, node) (zonekeeper_tainted_ready_node) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.node }} is Ready but has the out-of-service taint.
          runbook: docs/alerts.md#zonekeepertaintonreadynode
      - alert: ZonekeeperZoneMismatch
        expr: sum by (job, operation) (increase(zonekeeper_zone_mismatches_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A disk was found in the wrong zone, on {{ $labels.operation }}.
          runbook: docs/alerts.md#zonekeeperzonemismatch
      - alert: ZonekeeperClaimHeldTooLong
        expr: time() - min by (job, reason) (zonekeeper_oldest_held_claim_timestamp_seconds) > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A PVC has had no disk for over 30 minutes ({{ $labels.reason }}).
          runbook: docs/alerts.md#zonekeeperclaimheldtoolong
      - alert: ZonekeeperDriverUnreachable
        expr: zonekeeper_link_up{link="driver"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: csi-zonekeeper at {{ $labels.instance }} cannot reach its CSI driver.
          runbook: docs/alerts.md#zonekeeperdriverunreachable
      - alert: ZonekeeperKubernetesUnreachable
        expr: zonekeeper_link_up{link="kubernetes"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: csi-zonekeeper at {{ $labels.instance }} cannot read the Kubernetes API.
          runbook: docs/alerts.md#zonekeeperkubernetesunreachable
      - alert: ZonekeeperMissingRights
        expr: max by (job) (zonekeeper_missing_rights) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The service account of {{ $labels.job }} lacks rights that csi-zonekeeper needs.
          runbook: docs/alerts.md#zonekeepermissingrights
      # Also fires when every replica is down: by job for an hour, and after that only if no job is left.
      - alert: ZonekeeperNoLeader
        expr: |
          group by (job) (max_over_time(zonekeeper_leader[1h])) unless on (job) zonekeeper_leader == 1
          or absent_over_time(zonekeeper_leader[1h])
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No replica of csi-zonekeeper leads, so no node is failed over.
          runbook: docs/alerts.md#zonekeepernoleader
