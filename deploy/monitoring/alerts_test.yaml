# promtool test rules deploy/monitoring/alerts_test.yaml
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'zonekeeper_unfenced_node_attachments{job="a", node="dead"}', values: 3x20}
      - {series: 'zonekeeper_unfenced_node_attachments{job="a", node="rebooted"}', values: 3 3 stale}
      - {series: 'zonekeeper_unfenced_node_attachments{job="a", node="empty"}', values: 0x20}
    alert_rule_test:
      - {alertname: ZonekeeperDeadNodeNotFenced, eval_time: 1m}
      - alertname: ZonekeeperDeadNodeNotFenced
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: a, node: dead, severity: critical}
            exp_annotations:
              summary: Node dead is not Ready, holds disks, and has not been fenced.
              runbook: docs/alerts.md#zonekeeperdeadnodenotfenced
  - interval: 1m
    input_series:
      - {series: 'zonekeeper_oldest_detach_timestamp_seconds{job="a", node="stuck"}', values: 1x20}
      - {series: 'zonekeeper_oldest_detach_timestamp_seconds{job="a", node="busy"}', values: 1+60x20}
    alert_rule_test:
      - {alertname: ZonekeeperDetachStuck, eval_time: 5m}
      - alertname: ZonekeeperDetachStuck
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: a, node: stuck, severity: warning}
            exp_annotations:
              summary: A disk has been detaching from node stuck for over 5 minutes.
              runbook: docs/alerts.md#zonekeeperdetachstuck
  - interval: 1m
    input_series:
      - {series: 'zonekeeper_failover_blocked{job="a", node="n1", cause="finalizer"}', values: 1x20}
      - {series: 'zonekeeper_failover_blocked{job="a", node="n2", cause="finalizer"}', values: 1 0x19}
    alert_rule_test:
      - {alertname: ZonekeeperFailoverBlocked, eval_time: 1m}
      - alertname: ZonekeeperFailoverBlocked
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: a, node: n1, cause: finalizer, severity: critical}
            exp_annotations:
              summary: The failover of node n1 is blocked (finalizer).
              runbook: docs/alerts.md#zonekeeperfailoverblocked
  - interval: 1m
    input_series:
      - {series: 'zonekeeper_tainted_ready_node{job="a", node="forgotten"}', values: 1x20}
      - {series: 'zonekeeper_tainted_ready_node{job="a", node="repaired"}', values: 1x5 stale}
    alert_rule_test:
      - {alertname: ZonekeeperTaintOnReadyNode, eval_time: 9m}
      - alertname: ZonekeeperTaintOnReadyNode
        eval_time: 11m
        exp_alerts:
          - exp_labels: {job: a, node: forgotten, severity: warning}
            exp_annotations:
              summary: Node forgotten is Ready but has the out-of-service taint.
              runbook: docs/alerts.md#zonekeepertaintonreadynode
  - interval: 1m
    input_series:
      - {series: 'zonekeeper_zone_mismatches_total{job="a", operation="create"}', values: 0 0 1x30}
      - {series: 'zonekeeper_zone_mismatches_total{job="a", operation="attach"}', values: 7x30}
    alert_rule_test:
      - {alertname: ZonekeeperZoneMismatch, eval_time: 20m}
      - alertname: ZonekeeperZoneMismatch
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: a, operation: create, severity: warning}
            exp_annotations:
              summary: A disk was found in the wrong zone, on create.
              runbook: docs/alerts.md#zonekeeperzonemismatch
  - interval: 1m
    input_series:
      - {series: 'zonekeeper_oldest_held_claim_timestamp_seconds{job="a", reason="NoEligibleZone"}', values: 1x60}
      - {series: 'zonekeeper_oldest_held_claim_timestamp_seconds{job="a", reason="WaitingForPod"}', values: 1+60x60}
    alert_rule_test:
      - {alertname: ZonekeeperClaimHeldTooLong, eval_time: 30m}
      - alertname: ZonekeeperClaimHeldTooLong
        eval_time: 37m
        exp_alerts:
          - exp_labels: {job: a, reason: NoEligibleZone, severity: warning}
            exp_annotations:
              summary: A PVC has had no disk for over 30 minutes (NoEligibleZone).
              runbook: docs/alerts.md#zonekeeperclaimheldtoolong
  - interval: 1m
    input_series:
      - {series: 'zonekeeper_link_up{instance="one", link="driver"}', values: 0x20}
      - {series: 'zonekeeper_link_up{instance="two", link="driver"}', values: 0 1x19}
      - {series: 'zonekeeper_link_up{instance="two", link="kubernetes"}', values: 0x20}
    alert_rule_test:
      - {alertname: ZonekeeperDriverUnreachable, eval_time: 1m}
      - alertname: ZonekeeperDriverUnreachable
        eval_time: 3m
        exp_alerts:
          - exp_labels: {instance: one, link: driver, severity: critical}
            exp_annotations:
              summary: csi-zonekeeper at one cannot reach its CSI driver.
              runbook: docs/alerts.md#zonekeeperdriverunreachable
  - interval: 1m
    input_series:
      - {series: 'zonekeeper_link_up{instance="one", link="kubernetes"}', values: 0x20}
      - {series: 'zonekeeper_link_up{instance="one", link="driver"}', values: 0x20}
    alert_rule_test:
      - {alertname: ZonekeeperKubernetesUnreachable, eval_time: 4m}
      - alertname: ZonekeeperKubernetesUnreachable
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: one, link: kubernetes, severity: critical}
            exp_annotations:
              summary: csi-zonekeeper at one cannot read the Kubernetes API.
              runbook: docs/alerts.md#zonekeeperkubernetesunreachable
  - interval: 1m
    input_series:
      - {series: 'zonekeeper_missing_rights{job="a"}', values: 2x20}
      - {series: 'zonekeeper_missing_rights{job="b"}', values: 0x20}
    alert_rule_test:
      - {alertname: ZonekeeperMissingRights, eval_time: 4m}
      - alertname: ZonekeeperMissingRights
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: a, severity: warning}
            exp_annotations:
              summary: The service account of a lacks rights that csi-zonekeeper needs.
              runbook: docs/alerts.md#zonekeepermissingrights
  - interval: 1m
    input_series:
      - {series: 'zonekeeper_leader{job="a", instance="one"}', values: 0x20}
      - {series: 'zonekeeper_leader{job="b", instance="one"}', values: 0x20}
      - {series: 'zonekeeper_leader{job="b", instance="two"}', values: 0 1x19}
    alert_rule_test:
      - {alertname: ZonekeeperNoLeader, eval_time: 2m}
      - alertname: ZonekeeperNoLeader
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: a, severity: critical}
            exp_annotations:
              summary: No replica of csi-zonekeeper leads, so no node is failed over.
              runbook: docs/alerts.md#zonekeepernoleader
  - interval: 1m
    input_series:
      - {series: 'zonekeeper_leader{job="gone"}', values: 1 1 stale}
      - {series: 'zonekeeper_leader{job="b"}', values: 1x20}
    alert_rule_test:
      - {alertname: ZonekeeperNoLeader, eval_time: 3m}
      - alertname: ZonekeeperNoLeader
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: gone, severity: critical}
            exp_annotations:
              summary: No replica of csi-zonekeeper leads, so no node is failed over.
              runbook: docs/alerts.md#zonekeepernoleader
  - interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: 1x20}
    alert_rule_test:
      - {alertname: ZonekeeperNoLeader, eval_time: 2m}
      - alertname: ZonekeeperNoLeader
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica of csi-zonekeeper leads, so no node is failed over.
              runbook: docs/alerts.md#zonekeepernoleader
  - interval: 1m
    input_series:
      - {series: 'zonekeeper_unattended_failovers_total{job="a", mode="auto", result="started"}', values: 0 0 1x60}
      - {series: 'zonekeeper_unattended_failovers_total{job="b", mode="auto-audit", result="started"}', values: 0 0 1x60}
    alert_rule_test:
      - {alertname: ZonekeeperUnattendedFailover, eval_time: 1m}
      - alertname: ZonekeeperUnattendedFailover
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: a, severity: warning}
            exp_annotations:
              summary: Pods were moved off a node that stopped answering. Check that its machine is off.
              runbook: docs/alerts.md#zonekeeperunattendedfailover
      - {alertname: ZonekeeperUnattendedFailover, eval_time: 40m}
