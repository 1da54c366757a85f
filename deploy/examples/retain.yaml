# The LBU outlives this Service, closed and still billed. A Service of the same name takes it back, with its address.
apiVersion: v1
kind: Service
metadata:
  name: retain
  annotations:
    service.beta.kubernetes.io/osc-load-balancer-name: web-retained
    service.beta.kubernetes.io/osc-load-balancer-deletion-policy: retain
spec:
  type: LoadBalancer
  selector:
    app: web
  ports:
    - name: http
      port: 80
      targetPort: 8080
