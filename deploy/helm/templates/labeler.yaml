{{- if .Values.labeler.enabled }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "osc-ccm.metadata" "osc-ccm-labeler" | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "osc-ccm.clusterMetadata" "osc-ccm-labeler" | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
---
{{ include "osc-ccm.binding" (dict "kind" "ClusterRole" "name" "osc-ccm-labeler" "account" "osc-ccm-labeler") }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "osc-ccm.metadata" "osc-ccm-labeler" | nindent 2 }}
spec:
  selector:
    matchLabels:
      app: osc-ccm-labeler
  template:
    metadata:
      labels:
        app: osc-ccm-labeler
        app.kubernetes.io/name: osc-ccm
    spec:
      serviceAccountName: osc-ccm-labeler
      {{- include "osc-ccm.pod" . | nindent 6 }}
      {{- with .Values.labeler.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      tolerations:
        - operator: Exists
      containers:
        - name: labeler
          {{- include "osc-ccm.container" . | nindent 10 }}
          args: [labeler, --wait]
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            {{- with .Values.labeler.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with .Values.labeler.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
{{- end }}
