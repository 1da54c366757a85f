# A cookie keeps a client on one node for an hour. Only the Local policy also keeps it on that node's pods.
apiVersion: v1
kind: Service
metadata:
  name: sticky
  annotations:
    service.beta.kubernetes.io/osc-load-balancer-backend-protocol: http
    service.beta.kubernetes.io/osc-load-balancer-sticky-cookie-seconds: "3600"
spec:
  type: LoadBalancer
  externalTrafficPolicy: Local
  selector:
    app: web
  ports:
    - name: http
      port: 80
      targetPort: 8080
