# A Prometheus rule file. docs/alerts.md is its runbook.
groups:
  - name: osc-ccm
    rules:
      - alert: OscCCMEndpointDown
        expr: max(osc_ccm_control_plane_healthy_backends) == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The kube-api endpoint leads to no healthy API server.
          runbook: docs/alerts.md#oscccmendpointdown
      - alert: OscCCMServiceOutOfSync
        expr: max(osc_ccm_services_out_of_sync) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The load balancers of {{ $value }} Service(s) differ from what was asked for.
          runbook: docs/alerts.md#oscccmserviceoutofsync
      - alert: OscCCMSweepStale
        expr: time() - max(osc_ccm_last_sweep_timestamp_seconds) > 300
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: osc-ccm cannot read the cloud, so damage goes unnoticed.
          runbook: docs/alerts.md#oscccmsweepstale
      # Only the leader exports that gauge, and without it the rules above are silent.
      - alert: OscCCMNoLeader
        expr: absent(osc_ccm_last_sweep_timestamp_seconds)
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: No replica of osc-ccm is at work, or none is scraped.
          runbook: docs/alerts.md#oscccmnoleader
      - alert: OscCCMThrottled
        expr: sum(rate(osc_ccm_api_calls_total{outcome="throttled"}[5m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The Outscale API keeps throttling osc-ccm.
          runbook: docs/alerts.md#oscccmthrottled
      # A series begins at 1, which increase() cannot see, so a new one counts too.
      - alert: OscCCMRepairRepeated
        expr: |
          sum by (kind) (
            increase(osc_ccm_repeated_repairs_total[2h]) > 0
            or (osc_ccm_repeated_repairs_total unless osc_ccm_repeated_repairs_total offset 2h)
          )
        labels:
          severity: warning
        annotations:
          summary: Something keeps undoing a repair of kind {{ $labels.kind }}.
          runbook: docs/alerts.md#oscccmrepairrepeated
      - alert: OscCCMServiceDown
        expr: max by (service_namespace, service_name) (osc_ccm_service_down) == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No backend of the Service {{ $labels.service_namespace }}/{{ $labels.service_name }} is up.
          runbook: docs/alerts.md#oscccmservicedown
      - alert: OscCCMQuotaNearLimit
        expr: max by (quota) (osc_ccm_quota_used) / max by (quota) (osc_ccm_quota_limit) >= 0.9
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The quota {{ $labels.quota }} is {{ $value | humanizePercentage }} used.
          runbook: docs/alerts.md#oscccmquotanearlimit
      - alert: OscCCMCertificateExpiring
        expr: min by (service_namespace, service_name) (osc_ccm_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The certificate of the Service {{ $labels.service_namespace }}/{{ $labels.service_name }} has less than 7 days left.
          runbook: docs/alerts.md#oscccmcertificateexpiring
