{{- if eq .Values.kind "StatefulSet" }}
# Nodes are evicted one at a time, so that a draining node has others to take its blocks.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "lakecache.name" . }}
  labels: {{- include "lakecache.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "lakecache.selector" . | nindent 6 }}
{{- end }}
