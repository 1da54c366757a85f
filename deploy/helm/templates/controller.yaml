{{- $name := include "osc-ccm.name" . }}
{{- $daemonSet := include "osc-ccm.daemonSet" . }}
{{- if include "osc-ccm.apiHost" . }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "osc-ccm.metadata" (print $name "-kubeconfig") | nindent 2 }}
data:
  config: |
    {{- include "osc-ccm.kubeconfig" . | nindent 4 }}
---
{{- end }}
{{- /* The selector is immutable, so it has to stay that of Outscale's chart. */}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "osc-ccm.metadata" $daemonSet | nindent 2 }}
spec:
  selector:
    matchLabels:
      app: {{ $daemonSet }}
  minReadySeconds: 10
  updateStrategy:
    type: RollingUpdate
  template:
    metadata:
      labels:
        {{- merge (dict "app" $daemonSet) (.Values.podLabels | default dict) (dict "app.kubernetes.io/name" "osc-ccm") | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/kubeconfig" (include "osc-ccm.kubeconfig" . | sha256sum)) (.Values.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "osc-ccm.identity" . }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . }}
      {{- end }}
      {{- include "osc-ccm.pod" . | nindent 6 }}
      {{- with .Values.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.affinity }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      tolerations:
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
        - {key: node.cluster.x-k8s.io/uninitialized, operator: Exists}
        - {key: node.kubernetes.io/not-ready, operator: Exists}
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        - {key: node-role.kubernetes.io/master, operator: Exists}
        - {key: node-role.kubernetes.io/etcd, operator: Exists}
        - {key: node.cilium.io/agent-not-ready, operator: Exists}
        - {key: CriticalAddonsOnly, operator: Exists}
        {{- with .Values.tolerations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      containers:
        - name: osc-cloud-controller-manager
          {{- include "osc-ccm.container" . | nindent 10 }}
          args:
            {{- include "osc-ccm.args" . | nindent 12 }}
          {{- with include "osc-ccm.env" . }}
          env:
            {{- . | nindent 12 }}
          {{- end }}
          ports:
            - name: https
              containerPort: {{ include "osc-ccm.port" . }}
              hostPort: {{ include "osc-ccm.port" . }}
          startupProbe:
            {{- include "osc-ccm.healthz" . | nindent 12 }}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            {{- include "osc-ccm.healthz" . | nindent 12 }}
          livenessProbe:
            {{- include "osc-ccm.healthz" . | nindent 12 }}
            failureThreshold: 6
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          volumeMounts:
            - name: credentials
              mountPath: {{ include "osc-ccm.credentialsDir" . }}
              readOnly: true
            {{- if include "osc-ccm.apiHost" . }}
            - name: kubeconfig
              mountPath: /etc/osc-ccm/kube
              readOnly: true
            {{- end }}
            {{- if .Values.caBundle.name }}
            - name: trusted-roots
              mountPath: /etc/ssl/certs
              readOnly: true
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: credentials
          secret:
            secretName: {{ quote .Values.oscSecretName }}
            defaultMode: 288 # 0440
        {{- if include "osc-ccm.apiHost" . }}
        - name: kubeconfig
          configMap:
            name: {{ $name }}-kubeconfig
        {{- end }}
        {{- if .Values.caBundle.name }}
        - name: trusted-roots
          secret:
            secretName: {{ quote .Values.caBundle.name }}
            items:
              - key: {{ quote .Values.caBundle.key }}
                path: ca-certificates.crt
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
