{{- $name := include "lakecache.name" . }}
{{- $ports := .Values.ports }}
{{- $drainSeconds := .Values.cluster.enabled | ternary (int .Values.cluster.drainSeconds) 0 }}
{{- $volumeSize := printf "%dGi" (int .Values.disk.sizeGiB) }}
{{- if and .Values.disk.hostPath (ne .Values.kind "DaemonSet") }}
{{- fail "disk.hostPath needs kind: DaemonSet. A StatefulSet takes disk.storageClassName" }}
{{- end }}
{{- if and .Values.disk.storageClassName (ne .Values.kind "StatefulSet") }}
{{- fail "disk.storageClassName needs kind: StatefulSet. A DaemonSet takes disk.hostPath" }}
{{- end }}
apiVersion: apps/v1
kind: {{ .Values.kind }}
metadata:
  name: {{ $name }}
  labels: {{- include "lakecache.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "lakecache.selector" . | nindent 6 }}
  {{- if .Values.cluster.enabled }}
  # A new node takes its share within eight seconds. Only then may an update stop the next one.
  minReadySeconds: 10
  {{- end }}
  template:
    metadata:
      labels: {{- include "lakecache.selector" . | nindent 8 }}
      annotations: {{- toYaml .Values.podAnnotations | nindent 8 }}
    spec:
      # Kubernetes would add variables such as LAKECACHE_PORT, which look like settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add $drainSeconds 30 }}
      serviceAccountName: {{ .Values.serviceAccountName | quote }}
      automountServiceAccountToken: false
      {{- pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" | toYaml | nindent 6 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: lakecache
          image: {{ required "set image to one that is built from deploy/Dockerfile" .Values.image | quote }}
          command: [lakecache, serve]
          args:
            - "--listen={{ .Values.listenAddress }}:{{ $ports.s3 }}"
            - "--admin-listen={{ .Values.listenAddress }}:{{ $ports.admin }}"
            - "--cache-dir=/cache/data"
            - "--set=datacache_disk_size={{ div (mul .Values.disk.sizeGiB 1024 9) 10 }}M"
            {{- with .Values.origin }}
            - {{ print "--origin=" . | quote }}
            {{- end }}
            {{- range $bucket, $location := .Values.mounts }}
            - {{ print "--mount=" $bucket "=" $location | quote }}
            {{- end }}
            {{- if .Values.cluster.enabled }}
            - "--set=cluster_listen=$(POD_IP):{{ $ports.cluster }}"
            - "--set=cluster_seeds={{ $name }}-nodes.{{ .Release.Namespace }}.svc:{{ $ports.cluster }}"
            {{- end }}
            {{- range $setting, $value := .Values.settings }}
            {{- /* Printed plainly, a large number would have an exponent. */}}
            - {{ print "--set=" $setting "=" (kindIs "string" $value | ternary $value (toJson $value)) | quote }}
            {{- end }}
          envFrom:
            - secretRef:
                name: {{ required "set secretName to a Secret with the nodes' keys: see values.yaml" .Values.secretName | quote }}
          env:
            - name: POD_IP
              valueFrom:
                fieldRef:
                  fieldPath: status.podIP
            # For the drain, and for commands under `kubectl exec`.
            - name: LAKECACHE_ADMIN_URL
              value: "http://{{ .Values.listenAddress }}:{{ $ports.admin }}"
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            {{- range $port, $number := $ports }}
            - name: {{ $port }}
              containerPort: {{ $number }}
            {{- end }}
          readinessProbe:
            httpGet:
              scheme: {{ .Values.settings.admin_tls | toString | lower | eq "true" | ternary "HTTPS" "HTTP" }}
              path: /readyz
              port: admin
            periodSeconds: 2
            timeoutSeconds: 2
          # Not /readyz, which fails for as long as a large index takes to load.
          livenessProbe:
            tcpSocket:
              port: admin
            failureThreshold: 6
          {{- if $drainSeconds }}
          lifecycle:
            preStop:
              exec:
                # The limit leaves the node the rest of the grace period to stop cleanly.
                command: [timeout, {{ $drainSeconds | quote }}, lakecache, drain]
          {{- end }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: cache
              mountPath: /cache
            {{- with .Values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        {{- if .Values.disk.hostPath }}
        - name: cache
          hostPath:
            path: {{ .Values.disk.hostPath | quote }}
            type: Directory
        {{- else if eq .Values.kind "DaemonSet" }}
        - name: cache
          emptyDir:
            sizeLimit: {{ $volumeSize }}
        {{- end }}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
  {{- if eq .Values.kind "StatefulSet" }}
  replicas: {{ .Values.replicas }}
  serviceName: {{ $name }}-nodes
  volumeClaimTemplates:
    - metadata:
        name: cache
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.disk.storageClassName }}
        storageClassName: {{ . | quote }}
        {{- end }}
        resources:
          requests:
            storage: {{ $volumeSize }}
  {{- end }}
