# One replica on a ReadWriteOnce volume, which any default storage class can provide.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: batchwell
spec:
  strategy:
    type: Recreate  # A second pod on another node could not attach the volume.
  selector:
    matchLabels: {app: batchwell}
  template:
    metadata:
      labels: {app: batchwell}
    spec:
      enableServiceLinks: false  # Otherwise the Service would set BATCHWELL_PORT to tcp://...
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 20
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # Numba reads its cache only from a writable directory, and the root file system is not.
        - name: copy-compiled-kernels
          image: batchwell
          command: [cp, -R, /var/cache/numba, /tmp/]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      containers:
        - name: batchwell
          image: batchwell  # kustomization.yaml sets the registry and tag.
          args: [serve, --log-json]
          env:
            - {name: NUMBA_CACHE_DIR, value: /tmp/numba}
            - name: BATCHWELL_TOKEN
              valueFrom:
                secretKeyRef: {name: batchwell, key: token}
            - name: BATCHWELL_WRITE_TOKEN
              valueFrom:
                secretKeyRef: {name: batchwell, key: write-token, optional: true}
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 1
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            preStop:  # Keep accepting connections until every node has removed this endpoint.
              exec: {command: [sleep, "10"]}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {cpu: "2", memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: batchwell}
        - name: tmp
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: batchwell
spec:
  selector: {app: batchwell}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: batchwell
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 10Gi}
