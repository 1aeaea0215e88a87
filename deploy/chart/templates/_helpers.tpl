{{/* The labels that select the pods of a component. The argument is its name. */}}
{{- define "sirdar.selector" -}}
app.kubernetes.io/name: sirdar
app.kubernetes.io/component: {{ . }}
{{- end }}

{{- define "sirdar.image" -}}
{{- $repository := required "set image.repository to where you pushed the image built from deploy/Containerfile" .Values.image.repository -}}
image: {{ printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* Where a component's pods run. The arguments are the top context and the component's values. */}}
{{- define "sirdar.placement" -}}
{{- $values := index . 1 -}}
imagePullSecrets: {{ toJson (index . 0).Values.image.pullSecrets }}
nodeSelector: {{ toJson $values.nodeSelector }}
tolerations: {{ toJson $values.tolerations }}
enableServiceLinks: false
{{- end }}
