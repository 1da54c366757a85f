{{- if include "osc-ccm.holdsDrains" . }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "osc-ccm.metadata" "osc-ccm-drain-hold" | nindent 2 }}
rules:
  # Keep as many pods as nodes. This changes nothing else of the Deployment.
  - apiGroups: [apps]
    resources: [deployments/scale]
    resourceNames: [osc-ccm-drain-hold]
    verbs: [get, update]
  # Put each pod on its node, and end its hold. RBAC cannot select pods by their label.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, delete]
  - apiGroups: [""]
    resources: [pods/binding]
    verbs: [create]
---
{{ include "osc-ccm.binding" (dict "kind" "Role" "name" "osc-ccm-drain-hold" "account" (include "osc-ccm.identity" .)) }}
---
# A drain skips the pods of a DaemonSet. So this is a Deployment, and osc-ccm scales it and places its pods.
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "osc-ccm.metadata" "osc-ccm-drain-hold" | nindent 2 }}
spec:
  selector:
    matchLabels:
      app: osc-ccm-drain-hold
  revisionHistoryLimit: 1
  # A node takes one of these pods at a time, so there is no surge.
  strategy:
    rollingUpdate:
      maxSurge: 0
      maxUnavailable: 25%
  template:
    metadata:
      labels:
        app: osc-ccm-drain-hold
        app.kubernetes.io/name: osc-ccm
      annotations:
        # cluster-autoscaler takes a node with only this pod for empty.
        cluster-autoscaler.kubernetes.io/daemonset-pod: "true"
        cluster-autoscaler.kubernetes.io/safe-to-evict: "true"
    spec:
      # No scheduler calls such a pod unschedulable, so no autoscaler adds a node for it.
      schedulerName: osc-ccm-drain-hold
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Cluster API looks at a drain every 20 s, and the sum must stay under two minutes.
      terminationGracePeriodSeconds: 95
      {{- include "osc-ccm.unprivilegedPod" . | nindent 6 }}
      # Only a scheduler heeds the other taints.
      tolerations:
        - {operator: Exists, effect: NoExecute}
      containers:
        - name: drain-hold
          {{- include "osc-ccm.container" . | nindent 10 }}
          args: [drain-hold]
          lifecycle:
            preStop:
              sleep: {seconds: 90}
          {{- with .Values.drainHold.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
{{- end }}
