{{- /*
A rollout deletes a working pod before it learns that the new one cannot work, so this Job tries the new image, flags and
keys first. With no ready pod there is nothing to protect, and nothing should delay the upgrade that mends it.
*/ -}}
{{- $running := lookup "apps/v1" "DaemonSet" "kube-system" (include "osc-ccm.daemonSet" .) }}
{{- if and (ne .Values.preflight false) (dig "status" "numberReady" 0 $running) }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "osc-ccm.metadata" (print (include "osc-ccm.name" .) "-preflight") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-upgrade
    # A failed Job stays for an hour, for its log.
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 240
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      labels:
        {{- merge (dict "app" "osc-ccm-preflight") (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      {{- include "osc-ccm.placement" . | nindent 6 }}
      containers:
        - name: preflight
          {{- include "osc-ccm.container" . | nindent 10 }}
          args:
            {{- include "osc-ccm.args" . | nindent 12 }}
            - --preflight
          {{- with include "osc-ccm.env" . }}
          env:
            {{- . | nindent 12 }}
          {{- end }}
          volumeMounts:
            {{- include "osc-ccm.mounts" . | nindent 12 }}
      volumes:
        {{- include "osc-ccm.volumes" . | nindent 8 }}
{{- end }}
