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
  # Two pods cannot share a node's port, so there is no surge. A pod that never gets ready stops the rollout.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxUnavailable: 1
  template:
    metadata:
      labels:
        {{- merge (dict "app" $daemonSet) (.Values.podLabels | default dict) (dict "app.kubernetes.io/name" "osc-ccm") | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/kubeconfig" (include "osc-ccm.kubeconfig" . | sha256sum)) (.Values.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "osc-ccm.identity" . }}
      {{- include "osc-ccm.placement" . | nindent 6 }}
      containers:
        - name: osc-cloud-controller-manager
          {{- include "osc-ccm.container" . | nindent 10 }}
          args:
            {{- include "osc-ccm.args" . | nindent 12 }}
          env:
            # A replica that the cloud refuses says so in an event on its pod.
            - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
            # A leader hands over when this Node is leaving.
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            {{- $extraNames := list }}
            {{- range .Values.extraEnv }}
            {{- $extraNames = append $extraNames .name }}
            {{- end }}
            {{- if not (has "GOMEMLIMIT" $extraNames) }}
            # Near this size, Go collects garbage more often. The process is not killed if it needs more.
            - {name: GOMEMLIMIT, value: 200MiB}
            {{- end }}
            {{- if not (has "GOGC" $extraNames) }}
            # Go collects garbage when the heap has grown by half. By default it waits until the heap has doubled.
            - {name: GOGC, value: "50"}
            {{- end }}
            {{- with include "osc-ccm.env" . }}
            {{- . | nindent 12 }}
            {{- end }}
          ports:
            - name: https
              containerPort: {{ include "osc-ccm.port" . }}
              hostPort: {{ include "osc-ccm.port" . }}
          startupProbe:
            {{- include "osc-ccm.probe" "/healthz" | nindent 12 }}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            {{- include "osc-ccm.probe" "/readyz" | nindent 12 }}
          livenessProbe:
            {{- include "osc-ccm.probe" "/healthz" | nindent 12 }}
            failureThreshold: 6
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          volumeMounts:
            {{- include "osc-ccm.mounts" . | nindent 12 }}
            {{- if include "osc-ccm.apiHost" . }}
            - name: kubeconfig
              mountPath: /etc/osc-ccm/kube
              readOnly: true
            {{- end }}
      volumes:
        {{- include "osc-ccm.volumes" . | nindent 8 }}
        {{- if include "osc-ccm.apiHost" . }}
        - name: kubeconfig
          configMap:
            name: {{ $name }}-kubeconfig
        {{- end }}
