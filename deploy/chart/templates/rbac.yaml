{{- range $component := list "control" "agent" }}
{{- if (get $.Values $component).enabled }}
---
{{ $.Files.Get (printf "files/rbac-%s.yaml" $component) }}
{{- end }}
{{- end }}
