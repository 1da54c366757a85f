{{/*
What differs between a full release and a canary. A full release has the DaemonSet, ServiceAccount, Lease and port of
Outscale's chart, so that it upgrades a release of that chart in place. A canary shares none of them, so that it runs beside one.
*/}}

{{- define "osc-ccm.name" -}}
{{ if .Values.canary }}osc-ccm-canary{{ else }}osc-ccm{{ end }}
{{- end }}

{{- define "osc-ccm.daemonSet" -}}
{{ if .Values.canary }}osc-ccm-canary{{ else }}osc-cloud-controller-manager{{ end }}
{{- end }}

{{/* The name of the ServiceAccount, and of the Lease. */}}
{{- define "osc-ccm.identity" -}}
{{ if .Values.canary }}osc-ccm-canary{{ else }}cloud-controller-manager{{ end }}
{{- end }}

{{- define "osc-ccm.port" -}}
{{ if and .Values.canary (eq (int .Values.securePort) 10258) }}10268{{ else }}{{ .Values.securePort }}{{ end }}
{{- end }}

{{- define "osc-ccm.class" -}}
{{ if .Values.loadBalancerClass }}{{ .Values.loadBalancerClass }}{{ else if .Values.canary }}osc-ccm{{ end }}
{{- end }}
