# Three members, in any namespace. See docs/deploy.md.
apiVersion: v1
kind: Service
metadata:
  name: keyload-members
spec:
  clusterIP: None
  # Members must find each other before any of them is ready.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: keyload
  ports:
    - {name: grpc, port: 7400}
    - {name: https, port: 7401}
    - {name: raft, port: 7402}
---
apiVersion: v1
kind: Service
metadata:
  name: keyload
spec:
  selector:
    app.kubernetes.io/name: keyload
  ports:
    - {name: grpc, port: 7400}
    - {name: https, port: 7401}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: keyload
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: keyload
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: keyload
spec:
  serviceName: keyload-members
  replicas: 3
  # No member is ready alone, so the default order would wait for the first for ever.
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: keyload
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector: {matchLabels: *labels}
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: topology.kubernetes.io/zone
                labelSelector: {matchLabels: *labels}
      containers:
        - name: keyload
          image: keyload  # Name the one that you have pushed.
          args: [serve, --log-json]
          env:
            - name: KEYLOAD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: MEMBERS
              value: keyload-members.$(NAMESPACE).svc
            - name: KEYLOAD_ADVERTISE
              value: $(KEYLOAD_NAME).$(MEMBERS)
            - name: KEYLOAD_PEERS
              value: keyload-0.$(MEMBERS):7402,keyload-1.$(MEMBERS):7402,keyload-2.$(MEMBERS):7402
            - name: KEYLOAD_TLS_NAMES
              value: keyload,keyload.$(NAMESPACE),keyload.$(NAMESPACE).svc,keyload.$(NAMESPACE).svc.cluster.local
            - name: KEYLOAD_SECRETS
              value: /etc/keyload
          ports:
            - {name: grpc, containerPort: 7400}
            - {name: https, containerPort: 7401}
            - {name: raft, containerPort: 7402}
          # A start may replay a log or migrate a folder first, so it gets a day.
          startupProbe:
            httpGet: &alive {path: /healthz, port: https, scheme: HTTPS}
            periodSeconds: 2
            failureThreshold: 43200
          livenessProbe:
            httpGet: *alive
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: https, scheme: HTTPS}
            periodSeconds: 2
            timeoutSeconds: 2
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/keyload}
            - {name: secrets, mountPath: /etc/keyload, readOnly: true}
      volumes:
        - name: secrets
          secret:
            secretName: keyload
            defaultMode: 288  # 0440
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
