# Takes the LBU of retain.yaml, with its address, once that Service is deleted. Both must be in one namespace.
apiVersion: v1
kind: Service
metadata:
  name: adopt
  annotations:
    service.beta.kubernetes.io/osc-load-balancer-adopt: web-retained
    service.beta.kubernetes.io/osc-load-balancer-deletion-policy: retain
spec:
  type: LoadBalancer
  selector:
    app: web
  ports:
    - name: http
      port: 80
      targetPort: 8080
