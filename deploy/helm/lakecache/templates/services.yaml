apiVersion: v1
kind: Service
metadata:
  name: {{ include "lakecache.name" . }}
  labels: {{- include "lakecache.labels" . | nindent 4 }}
spec:
  selector: {{- include "lakecache.selector" . | nindent 4 }}
  {{- if eq .Values.kind "DaemonSet" }}
  internalTrafficPolicy: Local
  {{- end }}
  ports:
    - name: s3
      port: {{ .Values.ports.s3 }}
      targetPort: s3
---
# Its name resolves to every node. That gives the cluster its seeds, and Prometheus its targets.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "lakecache.name" . }}-nodes
  labels: {{- include "lakecache.labels" . | nindent 4 }}
spec:
  selector: {{- include "lakecache.selector" . | nindent 4 }}
  clusterIP: None
  publishNotReadyAddresses: true
  ports:
    - name: admin
      port: {{ .Values.ports.admin }}
    {{- if .Values.cluster.enabled }}
    - name: cluster
      port: {{ .Values.ports.cluster }}
    {{- end }}
