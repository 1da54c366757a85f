{{/* What the controller's pod and the preflight's share, so that the one proves the other. */}}

{{- define "osc-ccm.placement" -}}
{{- include "osc-ccm.pod" . }}
{{- with .Values.priorityClassName }}
priorityClassName: {{ . }}
{{- end }}
{{- with include "osc-ccm.nodeSelector" . | fromYaml }}
nodeSelector:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.affinity }}
affinity:
  {{- toYaml . | nindent 2 }}
{{- end }}
tolerations:
  - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
  - {key: node.cluster.x-k8s.io/uninitialized, operator: Exists}
  - {key: node.kubernetes.io/not-ready, operator: Exists}
  - {key: node.kubernetes.io/network-unavailable, operator: Exists}
  - {key: node.kubernetes.io/unschedulable, operator: Exists}
  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
  - {key: node-role.kubernetes.io/master, operator: Exists}
  - {key: node-role.kubernetes.io/etcd, operator: Exists}
  - {key: node.cilium.io/agent-not-ready, operator: Exists}
  - {key: CriticalAddonsOnly, operator: Exists}
  {{- with .Values.tolerations }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- define "osc-ccm.mounts" -}}
- name: credentials
  mountPath: {{ include "osc-ccm.credentialsDir" . }}
  readOnly: true
{{- if .Values.caBundle.name }}
- name: trusted-roots
  mountPath: /etc/ssl/certs
  readOnly: true
{{- end }}
{{- with .Values.extraVolumeMounts }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "osc-ccm.volumes" -}}
- name: credentials
  secret:
    secretName: {{ quote .Values.oscSecretName }}
    defaultMode: 288 # 0440
{{- if .Values.caBundle.name }}
- name: trusted-roots
  secret:
    secretName: {{ quote .Values.caBundle.name }}
    items:
      - key: {{ quote .Values.caBundle.key }}
        path: ca-certificates.crt
{{- end }}
{{- with .Values.extraVolumes }}
{{ toYaml . }}
{{- end }}
{{- end }}
