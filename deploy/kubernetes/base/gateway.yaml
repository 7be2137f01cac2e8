apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: gateway
spec:
  serviceName: gateway-replicas
  podManagementPolicy: Parallel
  # A journal that could not be drained must outlive its replica.
  persistentVolumeClaimRetentionPolicy: {whenScaled: Retain, whenDeleted: Retain}
  selector:
    matchLabels: {app: shadowserve-gateway}
  template:
    metadata:
      labels: {app: shadowserve-gateway}
    spec:
      terminationGracePeriodSeconds: 360
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: shadowserve-gateway}
      containers:
        - name: gateway
          image: shadowserve
          envFrom:
            - configMapRef: {name: shadowserve}
            - secretRef: {name: shadowserve}
          ports:
            - {name: http, containerPort: 3000}
          startupProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 3
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # Wait until the Service has let go, then drain. On SIGTERM, the gateway seals what came after that.
            preStop:
              exec:
                command: [sh, -c, sleep 10; timeout 300 shadowserve drain --wait 280]
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {memory: 8Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: journal, mountPath: /data}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - {name: scratch, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: journal}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: gateway
spec:
  selector: {app: shadowserve-gateway}
  ports:
    - {name: http, port: 80, targetPort: http}
---
# Each replica by itself, for Prometheus to scrape.
apiVersion: v1
kind: Service
metadata:
  name: gateway-replicas
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app: shadowserve-gateway}
  ports:
    - {name: http, port: 3000, targetPort: http}
