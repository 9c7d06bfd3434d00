{{/* A StatefulSet's name may have 52 characters. */}}
{{- define "lakecache.name" -}}
{{ contains "lakecache" .Release.Name | ternary .Release.Name (print .Release.Name "-lakecache") | trunc 52 | trimSuffix "-" }}
{{- end }}

{{- define "lakecache.selector" -}}
app.kubernetes.io/name: lakecache
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "lakecache.labels" -}}
{{ include "lakecache.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end }}
