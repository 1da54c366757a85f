# For a release with canary=true. Outscale's CCM ignores a Service that has a class.
apiVersion: v1
kind: Service
metadata:
  name: canary
spec:
  type: LoadBalancer
  loadBalancerClass: osc-ccm
  selector:
    app: web
  ports:
    - name: http
      port: 80
      targetPort: 8080
