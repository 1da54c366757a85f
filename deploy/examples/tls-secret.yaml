# The LBU ends TLS with the RSA pair in the Secret web-tls, and follows its renewals.
# The chart's tlsSecretNamespaces must list this namespace.
apiVersion: v1
kind: Service
metadata:
  name: tls-secret
  annotations:
    service.beta.kubernetes.io/osc-load-balancer-ssl-secret: web-tls
    service.beta.kubernetes.io/osc-load-balancer-backend-protocol: http
spec:
  type: LoadBalancer
  selector:
    app: web
  ports:
    - name: https
      port: 443
      targetPort: 8080
