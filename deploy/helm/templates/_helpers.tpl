{{- define "osc-ccm.metadata" -}}
name: {{ . }}
namespace: kube-system
labels:
  app.kubernetes.io/name: osc-ccm
{{- end }}

{{- define "osc-ccm.clusterMetadata" -}}
name: {{ . }}
labels:
  app.kubernetes.io/name: osc-ccm
{{- end }}

{{/* Binds the role .name, of kind .kind, to the ServiceAccount .account. A Role is in .namespace, or in kube-system. */}}
{{- define "osc-ccm.binding" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
metadata:
  {{- include "osc-ccm.clusterMetadata" (.binding | default .name) | nindent 2 }}
  {{- if eq .kind "Role" }}
  namespace: {{ .namespace | default "kube-system" | quote }}
  {{- end }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ .kind }}
  name: {{ .name }}
subjects:
  - kind: ServiceAccount
    name: {{ .account }}
    namespace: kube-system
{{- end }}

{{/* The host's network and resolver work before the CNI and the cluster's DNS do. */}}
{{- define "osc-ccm.pod" -}}
hostNetwork: true
dnsPolicy: Default
{{ include "osc-ccm.unprivilegedPod" . }}
{{- end }}

{{- define "osc-ccm.unprivilegedPod" -}}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
{{- with .Values.imagePullSecrets }}
imagePullSecrets:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{- define "osc-ccm.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
command: [/bin/osc-ccm]
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{/* A Node has no address until this very pod has initialised it, so the kubelet needs the host spelled out. */}}
{{- define "osc-ccm.probe" -}}
httpGet:
  scheme: HTTPS
  host: 127.0.0.1
  port: https
  path: {{ . }}
timeoutSeconds: 5
{{- end }}

{{/* One .flag for each of .pairs. toJson keeps a large number from becoming 1e+06. */}}
{{- define "osc-ccm.pairs" -}}
{{- range $key, $value := .pairs }}
{{- $pair := printf "%s=%s" $key (kindIs "string" $value | ternary $value (toJson $value)) }}
{{- if and (contains "," $pair) (not $.takesCommas) }}
{{- fail (printf "--%s cannot carry %q, since a comma separates its pairs" $.flag $pair) }}
{{- end }}
- {{ printf "--%s=%s" $.flag $pair | quote }}
{{- end }}
{{- end }}

{{/* Version 0 of Outscale's chart selects control planes by default, so its releases on workers set that label to null. */}}
{{- define "osc-ccm.nodeSelector" -}}
{{- range $label, $value := .Values.nodeSelector }}
{{- if kindIs "string" $value }}
{{ quote $label }}: {{ quote $value }}
{{- end }}
{{- end }}
{{- end }}

{{/* Not empty if the pods can run only on control planes. A node has to match just one of the affinity's terms. */}}
{{- define "osc-ccm.onControlPlane" -}}
{{- $roles := list "node-role.kubernetes.io/control-plane" "node-role.kubernetes.io/master" }}
{{- $terms := dig "nodeAffinity" "requiredDuringSchedulingIgnoredDuringExecution" "nodeSelectorTerms" list (.Values.affinity | default dict) }}
{{- $confined := not (empty $terms) }}
{{- range $terms }}
{{- $hasRole := false }}
{{- range .matchExpressions }}
{{- $hasRole = or $hasRole (and (has .key $roles) (has .operator (list "Exists" "In"))) }}
{{- end }}
{{- $confined = and $confined $hasRole }}
{{- end }}
{{- range $roles }}
{{- $confined = or $confined (hasKey (include "osc-ccm.nodeSelector" $ | fromYaml) .) }}
{{- end }}
{{- if $confined }}true{{ end }}
{{- end }}

{{/* Empty stands for the kubernetes Service. */}}
{{- define "osc-ccm.apiHost" -}}
{{- $host := .Values.apiServer.host | default "" }}
{{- if ne $host "auto" }}{{ $host }}{{ else if include "osc-ccm.onControlPlane" . }}127.0.0.1{{ end }}
{{- end }}

{{/* Not empty if a drain waits. A canary writes no condition, and a cordoned node that stays linked never gets it. */}}
{{- define "osc-ccm.holdsDrains" -}}
{{- if and (.Values.drainHold).enabled .Values.unlinkCordoned (not .Values.canary) }}true{{ end }}
{{- end }}

{{- define "osc-ccm.credentialsDir" -}}
{{ .Values.oscCredentialsFromFile | default false | ternary "/root/.osc" "/etc/osc-ccm/credentials" }}
{{- end }}

{{- define "osc-ccm.args" -}}
- --cloud-provider=osc
- --credentials-dir={{ include "osc-ccm.credentialsDir" . }}
{{- if include "osc-ccm.apiHost" . }}
- --kubeconfig=/etc/osc-ccm/kube/config
- --authentication-kubeconfig=/etc/osc-ccm/kube/config
- --authorization-kubeconfig=/etc/osc-ccm/kube/config
{{- end }}
{{- if .Values.canary }}
- --controllers=service-lb-controller
- --leader-elect-resource-name={{ include "osc-ccm.identity" . }}
{{- end }}
- --secure-port={{ include "osc-ccm.port" . }}
- --profiling=false
- --drift-period={{ .Values.drift.period }}
- --drift-repair={{ .Values.drift.repair }}
- --configure-cloud-routes={{ not (empty .Values.clusterCIDR) }}
{{- with .Values.clusterCIDR }}
- --cluster-cidr={{ . }}
{{- end }}
- --control-plane-lb={{ include "osc-ccm.endpointLBU" . }}
{{- if include "osc-ccm.endpointLBU" . }}
- --control-plane-repair-routes={{ .Values.controlPlane.repairRoutes }}
{{- with .Values.controlPlane.healthCheck }}
- --control-plane-health-check={{ . }}
{{- end }}
{{- end }}
{{- with .Values.controlPlane.ip }}
- --control-plane-ip={{ . }}
{{- end }}
{{- if or (include "osc-ccm.endpointLBU" .) .Values.controlPlane.ip }}
- --control-plane-port={{ .Values.apiServer.port }}
{{- end }}
{{- include "osc-ccm.pairs" (dict "flag" "default-annotations" "pairs" .Values.defaultAnnotations "takesCommas" true) }}
{{- with .Values.trustedNamespaces }}
- --trusted-namespaces={{ join "," . }}
{{- end }}
{{- with .Values.tlsSecretNamespaces }}
- --tls-secret-namespaces={{ join "," . }}
{{- end }}
{{- if eq .Values.unlinkCordoned false }}
- --unlink-cordoned=false
{{- end }}
{{- if include "osc-ccm.holdsDrains" . }}
- --drain-hold
{{- end }}
{{- with include "osc-ccm.class" . }}
- --load-balancer-class={{ . }}
{{- end }}
{{- if or .Values.canary (eq .Values.classlessServices false) }}
- --classless-services=false
{{- end }}
{{- include "osc-ccm.pairs" (dict "flag" "extra-loadbalancer-tags" "pairs" .Values.extraLoadBalancerTags) }}
{{- include "osc-ccm.pairs" (dict "flag" "extra-node-labels" "pairs" .Values.extraNodeLabels) }}
- -v={{ .Values.verbose }}
{{- range .Values.extraArgs }}
- {{ quote . }}
{{- end }}
{{- end }}

{{- define "osc-ccm.env" -}}
{{- $values := dict "OSC_CLUSTER_ID" .Values.customClusterID }}
{{- if not .Values.oscCredentialsFromFile }}
{{- $values = merge $values (dict "OSC_ENDPOINT_API" .Values.customEndpoint "OSC_ENDPOINT_LBU" .Values.customEndpointLbu) }}
{{- end }}
{{- if .Values.httpsProxy }}
{{- $values = merge $values (dict "HTTPS_PROXY" .Values.httpsProxy "NO_PROXY" .Values.noProxy) }}
{{- end }}
{{- $env := list }}
{{- range $name, $value := $values }}
{{- if $value }}
{{- $env = append $env (dict "name" $name "value" $value) }}
{{- end }}
{{- end }}
{{- with concat $env (.Values.extraEnv | default list) }}
{{- toYaml . }}
{{- end }}
{{- end }}

{{/* Every API server's certificate has the name kubernetes.default.svc; few have 127.0.0.1. */}}
{{- define "osc-ccm.kubeconfig" -}}
apiVersion: v1
kind: Config
current-context: local
contexts:
  - name: local
    context: {cluster: local, user: pod}
clusters:
  - name: local
    cluster:
      server: https://{{ include "osc-ccm.apiHost" . }}:{{ .Values.apiServer.port }}
      tls-server-name: kubernetes.default.svc
      certificate-authority: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
users:
  - name: pod
    user:
      tokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
{{- end }}

{{/* The kube-api LBU to keep, or nothing. The default yields to a floating IP, also to one in extraArgs, and to a canary. */}}
{{- define "osc-ccm.endpointLBU" -}}
{{- $yields := or .Values.canary (eq (toString .Values.classlessServices) "false") .Values.controlPlane.ip (contains "--control-plane-ip" (toString .Values.extraArgs)) }}
{{- if not (and $yields (eq (toString .Values.controlPlane.loadBalancer) "auto")) }}{{ .Values.controlPlane.loadBalancer }}{{ end }}
{{- end }}
