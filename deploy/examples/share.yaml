# Two Services on one LBU and one address. Each has its own ports, and may be in any namespace.
apiVersion: v1
kind: Service
metadata:
  name: share
  annotations:
    service.beta.kubernetes.io/osc-load-balancer-share: edge
spec:
  type: LoadBalancer
  selector:
    app: web
  ports:
    - name: http
      port: 80
      targetPort: 8080
---
apiVersion: v1
kind: Service
metadata:
  name: share-admin
  annotations:
    service.beta.kubernetes.io/osc-load-balancer-share: edge
spec:
  type: LoadBalancer
  selector:
    app: admin
  ports:
    - name: http
      port: 8080
      targetPort: 8080
