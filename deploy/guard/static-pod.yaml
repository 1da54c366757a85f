# /etc/kubernetes/manifests/osc-ccm-guard.yaml, on each control plane.
apiVersion: v1
kind: Pod
metadata:
  name: osc-ccm-guard
  namespace: kube-system
  labels:
    app: osc-ccm-guard
    app.kubernetes.io/name: osc-ccm
spec:
  hostNetwork: true
  dnsPolicy: Default
  priorityClassName: system-node-critical
  # No admission turns the class into a number for a static pod, and the kubelet orders a shutdown by the number.
  priority: 2000001000
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    # The key and the CA belong to root:root, with mode 0640.
    runAsGroup: 0
    seccompProfile:
      type: RuntimeDefault
  containers:
    - name: guard
      image: localhost/osc-ccm:v0.0.0-dev
      # It must start while the way to the registry is broken.
      imagePullPolicy: IfNotPresent
      command: [/bin/osc-ccm]
      args:
        - guard
        - --control-plane-lb=auto
        - --credentials-dir=/etc/osc-ccm/guard
        - --control-plane-ca-file=/etc/kubernetes/pki/ca.crt
      terminationMessagePolicy: FallbackToLogsOnError
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
      resources:
        requests:
          cpu: 10m
          memory: 48Mi
      volumeMounts:
        - name: credentials
          mountPath: /etc/osc-ccm/guard
          readOnly: true
        - name: ca
          mountPath: /etc/kubernetes/pki/ca.crt
          readOnly: true
  volumes:
    - name: credentials
      hostPath:
        path: /etc/osc-ccm/guard
        type: Directory
    # The certificate alone: its folder also holds the cluster's private keys.
    - name: ca
      hostPath:
        path: /etc/kubernetes/pki/ca.crt
        type: File
