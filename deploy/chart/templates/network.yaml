{{- /* Egress is left open: all that Sirdar calls is the API server, whose address a chart cannot know. */}}
{{- if .Values.networkPolicy.enabled }}
{{- range $component := list "control" "agent" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: sirdar-{{ $component }}
  namespace: {{ $.Release.Namespace }}
spec:
  podSelector:
    matchLabels: {{- include "sirdar.selector" $component | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: metrics}]
      from: {{ toJson $.Values.networkPolicy.metricsFrom }}
    {{- if eq $component "control" }}
    - ports: [{port: grpc}]
      from: {{ toJson $.Values.networkPolicy.grpcFrom }}
    {{- end }}
{{- end }}
{{- end }}
