{{- /* Outscale's chart binds cluster-admin under the name system:cloud-controller-manager. A roleRef is immutable, so ours has another name, and an upgrade deletes theirs. */ -}}
{{- $name := include "osc-ccm.name" . }}
{{- $identity := include "osc-ccm.identity" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "osc-ccm.metadata" $identity | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "osc-ccm.clusterMetadata" $name | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  {{- if not .Values.canary }}
  # Initialise, label and taint Nodes, and delete those whose VM is gone.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [update, patch, delete]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  {{- end }}
  - apiGroups: [""]
    resources: [services]
    verbs: [list, watch]
  # A Service's finalizer is written through its status too.
  - apiGroups: [""]
    resources: [services/status]
    verbs: [patch]
  # Tell a node without endpoints from a backend that is stuck, and read health soon after pods come or go.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  # With --allow-untagged-cloud, its UID is the cluster id.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  # Check who asks for /metrics.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  - nonResourceURLs: [/healthz, /readyz]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "osc-ccm.metadata" $name | nindent 2 }}
rules:
  # A plain create cannot be limited to a name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $identity }}]
    verbs: [get, update]
  {{- if not .Values.canary }}
  # The Service that carries the status of the kube-api endpoint, by server-side apply.
  - apiGroups: [""]
    resources: [services]
    resourceNames: [kube-api-endpoint]
    verbs: [create, patch]
  {{- end }}
---
{{ include "osc-ccm.binding" (dict "kind" "ClusterRole" "name" $name "account" $identity) }}
---
{{ include "osc-ccm.binding" (dict "kind" "Role" "name" $name "account" $identity) }}
---
{{ include "osc-ccm.binding" (dict "kind" "Role" "name" "extension-apiserver-authentication-reader" "account" $identity "binding" (print $identity ":apiserver-authentication-reader")) }}
{{- range .Values.tlsSecretNamespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "osc-ccm.clusterMetadata" (print $name "-tls-secrets") | nindent 2 }}
  namespace: {{ quote . }}
rules:
  # Follow the Secrets that the ssl-secret annotation names. RBAC cannot select them by their type.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch]
---
{{ include "osc-ccm.binding" (dict "kind" "Role" "name" (print $name "-tls-secrets") "account" $identity "namespace" .) }}
{{- end }}
