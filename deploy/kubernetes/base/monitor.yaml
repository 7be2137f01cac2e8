apiVersion: batch/v1
kind: CronJob
metadata:
  name: monitor
spec:
  schedule: "*/10 * * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 0
      activeDeadlineSeconds: 1500
      template:
        spec:
          restartPolicy: Never
          enableServiceLinks: false
          automountServiceAccountToken: false
          securityContext:
            runAsNonRoot: true
            fsGroup: 10001
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: monitor
              image: shadowserve
              # Status 1 says that an alert is open, which is no failure of the job.
              command: [sh, -c, "shadowserve monitor || [ $? -eq 1 ]"]
              envFrom:
                - configMapRef: {name: shadowserve}
                - secretRef: {name: shadowserve}
              resources:
                requests: {cpu: "1", memory: 2Gi}
                limits: {memory: 4Gi}
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: {drop: [ALL]}
              volumeMounts:
                - {name: data, mountPath: /data}
                - {name: scratch, mountPath: /tmp}
          volumes:
            - {name: data, emptyDir: {}}
            - {name: scratch, emptyDir: {}}
