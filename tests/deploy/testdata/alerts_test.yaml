rule_files: [../../../deploy/helm/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: an endpoint that stays down, but not a quick failover
    interval: 1m
    input_series:
      - series: osc_ccm_control_plane_healthy_backends{mode="lbu",pod="a"}
        values: 3 0 1 1 1 0 0 0 0 2
    alert_rule_test:
      - {alertname: OscCCMEndpointDown, eval_time: 1m}
      - {alertname: OscCCMEndpointDown, eval_time: 4m}
      - alertname: OscCCMEndpointDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The kube-api endpoint leads to no healthy API server.
              runbook: docs/alerts.md#oscccmendpointdown
      - {alertname: OscCCMEndpointDown, eval_time: 9m}

  - name: Services that stay out of sync, whatever the standby says, but not while an LBU is created
    interval: 1m
    input_series:
      - series: osc_ccm_services_out_of_sync{pod="leader"}
        values: 1+0x4 0+0x4 2+0x20
      - series: osc_ccm_services_out_of_sync{pod="standby"}
        values: 0+0x30
    alert_rule_test:
      - {alertname: OscCCMServiceOutOfSync, eval_time: 4m}
      - {alertname: OscCCMServiceOutOfSync, eval_time: 20m}
      - alertname: OscCCMServiceOutOfSync
        eval_time: 26m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The load balancers of 2 Service(s) differ from what was asked for.
              runbook: docs/alerts.md#oscccmserviceoutofsync

  - name: sweeps that stop, and then a leader that goes
    interval: 1m
    input_series:
      - series: osc_ccm_last_sweep_timestamp_seconds{pod="a"}
        values: 0+60x20 1200+0x19 stale
    alert_rule_test:
      - {alertname: OscCCMSweepStale, eval_time: 20m}
      - alertname: OscCCMSweepStale
        eval_time: 32m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: osc-ccm cannot read the cloud, so damage goes unnoticed.
              runbook: docs/alerts.md#oscccmsweepstale
      - {alertname: OscCCMNoLeader, eval_time: 45m}
      - alertname: OscCCMNoLeader
        eval_time: 52m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: No replica of osc-ccm is at work, or none is scraped.
              runbook: docs/alerts.md#oscccmnoleader

  - name: sustained throttling, but not one burst
    interval: 1m
    input_series:
      - series: osc_ccm_api_calls_total{action="ReadVms",outcome="success"}
        values: 0+10x60
      - series: osc_ccm_api_calls_total{action="ReadVms",outcome="throttled"}
        values: 1 50+0x29 51+2x30
    alert_rule_test:
      - {alertname: OscCCMThrottled, eval_time: 3m}
      - {alertname: OscCCMThrottled, eval_time: 25m}
      - alertname: OscCCMThrottled
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The Outscale API keeps throttling osc-ccm.
              runbook: docs/alerts.md#oscccmthrottled

  - name: a repeated repair, the first and a later one
    interval: 1m
    input_series:
      - series: osc_ccm_repeated_repairs_total{kind="grant",pod="a"}
        values: _x10 1+0x200 2+0x10
    alert_rule_test:
      - {alertname: OscCCMRepairRepeated, eval_time: 5m}
      - alertname: OscCCMRepairRepeated
        eval_time: 12m
        exp_alerts: &repeated
          - exp_labels: {severity: warning, kind: grant}
            exp_annotations:
              summary: Something keeps undoing a repair of kind grant.
              runbook: docs/alerts.md#oscccmrepairrepeated
      - {alertname: OscCCMRepairRepeated, eval_time: 3h}
      - {alertname: OscCCMRepairRepeated, eval_time: 3h35m, exp_alerts: *repeated}

  - name: a Service that stays down through a change of leader, but not a short gap or its namesake
    interval: 1m
    input_series:
      - series: osc_ccm_service_down{service_namespace="shop",service_name="web",pod="a"}
        values: 0 1 0 0 1 1 stale
      - series: osc_ccm_service_down{service_namespace="shop",service_name="web",pod="b"}
        values: _x6 1 1 0
      - series: osc_ccm_service_down{service_namespace="blog",service_name="web",pod="a"}
        values: 0+0x8
    alert_rule_test:
      - {alertname: OscCCMServiceDown, eval_time: 1m}
      - {alertname: OscCCMServiceDown, eval_time: 5m}
      - alertname: OscCCMServiceDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, service_namespace: shop, service_name: web}
            exp_annotations:
              summary: No backend of the Service shop/web is up.
              runbook: docs/alerts.md#oscccmservicedown
      - {alertname: OscCCMServiceDown, eval_time: 8m}

  - name: a quota that is nearly used until it is raised
    interval: 1m
    input_series:
      - series: osc_ccm_quota_used{quota="lb_limit"}
        values: 17+0x19 18+0x30
      - series: osc_ccm_quota_limit{quota="lb_limit"}
        values: 20+0x39 40+0x10
    alert_rule_test:
      - {alertname: OscCCMQuotaNearLimit, eval_time: 19m}
      - {alertname: OscCCMQuotaNearLimit, eval_time: 30m}
      - alertname: OscCCMQuotaNearLimit
        eval_time: 36m
        exp_alerts:
          - exp_labels: {severity: warning, quota: lb_limit}
            exp_annotations:
              summary: The quota lb_limit is 90% used.
              runbook: docs/alerts.md#oscccmquotanearlimit
      - {alertname: OscCCMQuotaNearLimit, eval_time: 41m}

  - name: a certificate that enters its last week after an hour, and is renewed after two
    interval: 1m
    input_series:
      - series: osc_ccm_certificate_expiry_timestamp_seconds{service_namespace="shop",service_name="web"}
        values: 608400+0x119 7776000+0x10
    alert_rule_test:
      - {alertname: OscCCMCertificateExpiring, eval_time: 59m}
      - alertname: OscCCMCertificateExpiring
        eval_time: 80m
        exp_alerts:
          - exp_labels: {severity: warning, service_namespace: shop, service_name: web}
            exp_annotations:
              summary: The certificate of the Service shop/web has less than 7 days left.
              runbook: docs/alerts.md#oscccmcertificateexpiring
      - {alertname: OscCCMCertificateExpiring, eval_time: 125m}
