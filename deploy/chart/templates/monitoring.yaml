{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: sirdar
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson .Values.monitoring.labels }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: sirdar}
  podMetricsEndpoints:
    - port: metrics
      # A chip's `namespace` is that of the pod which holds it.
      honorLabels: true
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- end }}
{{- if .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: sirdar
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson .Values.monitoring.labels }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
{{- $panels := list }}
{{- range $index, $panel := .Files.Get "files/panels.yaml" | fromYamlArray }}
{{- $targets := list }}
{{- range $legend, $query := $panel.queries }}
{{- $targets = append $targets (dict "refId" (toString (len $targets)) "expr" $query "legendFormat" $legend) }}
{{- end }}
{{- $panels = append $panels (dict
      "id" (add1 $index) "type" "timeseries" "title" $panel.title "targets" $targets
      "datasource" (dict "type" "prometheus" "uid" "${source}")
      "fieldConfig" (dict "defaults" (dict "unit" $panel.unit))
      "gridPos" (dict "w" 8 "h" 8 "x" (mul 8 (mod $index 3)) "y" (mul 8 (div $index 3)))) }}
{{- end }}
{{- $variables := dict "list" (list (dict "name" "source" "type" "datasource" "query" "prometheus")) }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: sirdar-dashboard
  namespace: {{ .Release.Namespace }}
  labels: {grafana_dashboard: "1"}
data:
  sirdar.json: {{ dict "uid" "sirdar" "title" "Sirdar" "schemaVersion" 39 "templating" $variables "panels" $panels | toJson | quote }}
{{- end }}
