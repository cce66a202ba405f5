apiVersion: v1
kind: Service
metadata:
  name: gateway
spec:
  selector: {app.kubernetes.io/name: shunter, app.kubernetes.io/component: gateway}
  ports: [{name: http, port: 8700, targetPort: http}]
