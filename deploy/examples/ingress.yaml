# For an ingress controller: only nodes with a pod get traffic, and the PROXY header carries the client's address.
#
# The LBU notices a pod that comes or goes only at its next checks. So that a rollout fails no request, give the
# controller's Deployment these values:
#
#   spec:
#     minReadySeconds: 10
#     template:
#       spec:
#         containers:
#           - name: controller
#             lifecycle:
#               preStop:
#                 sleep: {seconds: 13}
apiVersion: v1
kind: Service
metadata:
  name: ingress
  annotations:
    service.beta.kubernetes.io/osc-load-balancer-proxy-protocol: "*"
    service.beta.kubernetes.io/osc-load-balancer-connection-idle-timeout: "300"
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local
  selector:
    app: ingress
  ports:
    - name: http
      port: 80
    - name: https
      port: 443
