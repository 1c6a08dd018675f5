# Serves the versions under /models/model of a volume. The image is that of the Dockerfile.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: ferroflow
spec:
  replicas: 2
  selector:
    matchLabels: {app: ferroflow}
  template:
    metadata:
      labels: {app: ferroflow}
    spec:
      terminationGracePeriodSeconds: 60
      securityContext: {runAsNonRoot: true, runAsUser: 65532, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: server
          image: ferroflow
          command: [tensorflow_model_server]
          args: [--port=8500, --rest_api_port=8501, --model_name=model, --model_base_path=/models/model]
          ports:
            - {name: grpc, containerPort: 8500}
            - {name: rest, containerPort: 8501}
          # Loading and warming up may take ten minutes.
          startupProbe: {httpGet: {path: /readyz, port: rest}, periodSeconds: 2, failureThreshold: 300}
          readinessProbe: {httpGet: {path: /readyz, port: rest}, periodSeconds: 5, timeoutSeconds: 3}
          livenessProbe: {httpGet: {path: /livez, port: rest}, periodSeconds: 10, timeoutSeconds: 5}
          # The Service needs a moment to stop sending requests here.
          lifecycle: {preStop: {exec: {command: [sleep, "5"]}}}
          # The server takes its threads and its memory from these limits.
          resources:
            limits: {cpu: "2", memory: 2Gi}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: models, persistentVolumeClaim: {claimName: models, readOnly: true}}
        - {name: scratch, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: ferroflow
spec:
  selector: {app: ferroflow}
  ports:
    - {name: grpc, port: 8500, targetPort: grpc, appProtocol: kubernetes.io/h2c}
    - {name: rest, port: 8501, targetPort: rest}
