{{/* Refuses what the schema cannot, before a running controller is replaced by one that would not start. */}}
{{- define "osc-ccm.validate" -}}
{{- if not (hasKey .Values "drift") }}
{{- fail "this chart's default values are missing; upgrade with --reset-then-reuse-values, not --reuse-values" }}
{{- end }}
{{- if regexMatch "^([a-z0-9.-]*docker\\.io/)?outscale/cloud-provider-osc$" .Values.image.repository }}
{{- fail "image.repository names Outscale's own CCM, which does not know this chart's flags; set it and image.tag to your osc-ccm image" }}
{{- end }}
{{- $lbu := include "osc-ccm.endpointLBU" . }}
{{- if and $lbu .Values.controlPlane.ip }}
{{- fail "controlPlane.loadBalancer and controlPlane.ip exclude each other; a cluster has one endpoint" }}
{{- end }}
{{- if and .Values.controlPlane.repairRoutes (not $lbu) }}
{{- fail "controlPlane.repairRoutes needs controlPlane.loadBalancer" }}
{{- end }}
{{- if and .Values.controlPlane.healthCheck (not $lbu) }}
{{- fail "controlPlane.healthCheck needs controlPlane.loadBalancer" }}
{{- end }}
{{- if and (eq .Values.classlessServices false) (not (include "osc-ccm.class" .)) }}
{{- fail "classlessServices=false needs loadBalancerClass, or no Service would be served" }}
{{- end }}
{{- if and .Values.caBundle.name (not .Values.caBundle.key) }}
{{- fail "caBundle.name needs caBundle.key" }}
{{- end }}
{{- if and .Values.canary (or $lbu .Values.controlPlane.ip .Values.clusterCIDR .Values.labeler.enabled .Values.extraNodeLabels) }}
{{- fail "a canary changes no Node, route or kube-api endpoint; unset controlPlane, clusterCIDR, labeler.enabled and extraNodeLabels" }}
{{- end }}
{{- include "osc-ccm.validateClass" . }}
{{- include "osc-ccm.validatePlacement" . }}
{{- end }}

{{/* The checks below read the cluster, so `helm template` passes them. */}}

{{/* A canary and a full release have different Leases, so a class must belong to exactly one of them. */}}
{{- define "osc-ccm.validateClass" -}}
{{- $class := include "osc-ccm.class" . }}
{{- $otherName := .Values.canary | default false | ternary "osc-cloud-controller-manager" "osc-ccm-canary" }}
{{- $other := lookup "apps/v1" "DaemonSet" "kube-system" $otherName }}
{{- $otherArgs := list }}
{{- if and $other (ne .Release.Name (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $other)) }}
{{- $otherArgs = (first $other.spec.template.spec.containers).args | default list }}
{{- end }}
{{- if has (print "--load-balancer-class=" $class) $otherArgs }}
{{- fail (printf "the DaemonSet %s already serves the class %s, and two controllers would undo each other's work; uninstall the canary first, which leaves its LBUs serving" $otherName $class) }}
{{- end }}
{{- if not (or (eq $class "osc-ccm") (has "--load-balancer-class=osc-ccm" (concat $otherArgs (.Values.extraArgs | default list)))) }}
{{- range (lookup "v1" "Service" "" "").items }}
{{- if eq (dig "spec" "loadBalancerClass" "" .) "osc-ccm" }}
{{- fail (printf "the Service %s/%s has the canary's class, and nothing would keep its LBU up to date; set loadBalancerClass=osc-ccm" .metadata.namespace .metadata.name) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/* A nodeSelector for workers contradicts the default affinity. The DaemonSet would delete its pods and count as ready. */}}
{{- define "osc-ccm.validatePlacement" -}}
{{- $selector := include "osc-ccm.nodeSelector" . | fromYaml }}
{{- if and $selector (include "osc-ccm.onControlPlane" .) }}
{{- $selected := list }}
{{- range (lookup "v1" "Node" "" "").items }}
{{- $labels := .metadata.labels | default dict }}
{{- if deepEqual $labels (mergeOverwrite (deepCopy $labels) $selector) }}
{{- $selected = concat $selected (keys $labels) }}
{{- end }}
{{- end }}
{{- if and $selected (not (or (has "node-role.kubernetes.io/control-plane" $selected) (has "node-role.kubernetes.io/master" $selected))) }}
{{- fail "nodeSelector selects only workers and affinity only control planes, so no pod would run; set affinity=null" }}
{{- end }}
{{- end }}
{{- end }}
