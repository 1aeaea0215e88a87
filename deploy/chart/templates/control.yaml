{{- if .Values.control.enabled }}
{{- $selector := include "sirdar.selector" "control" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sirdar-control
  namespace: {{ .Release.Namespace }}
  labels: {{- $selector | nindent 4 }}
spec:
  replicas: {{ .Values.control.replicas }}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- $selector | nindent 8 }}
    spec:
      serviceAccountName: sirdar-control
      priorityClassName: system-cluster-critical
      {{- include "sirdar.placement" (list . .Values.control) | nindent 6 }}
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels: {{- $selector | nindent 20 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 9000
        runAsGroup: 9000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: control
          {{- include "sirdar.image" . | nindent 10 }}
          args:
            - control
            - --leader-elect
            - --pod-name=$(POD_NAME)
            - --http=0.0.0.0:11253
            - --grpc=0.0.0.0:8899
            {{- with .Values.control.only }}
            - --only={{ join "," . }}
            {{- end }}
            {{- range .Values.control.args }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - {name: SIRDAR_LOG_JSON, value: {{ quote .Values.jsonLogs }}}
          ports:
            - {name: grpc, containerPort: 8899}
            - {name: metrics, containerPort: 11253}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          # A standby is ready too, once it has listed the cluster.
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
          resources: {{ toJson .Values.control.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      {{- with .Values.control.rankTableVolume }}
          volumeMounts:
            - {name: ranktable, mountPath: /user/mindx-dl/ranktable}
      volumes:
        - {{ merge (dict "name" "ranktable") . | toJson }}
      {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: sirdar-control
  namespace: {{ .Release.Namespace }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- $selector | nindent 6 }}
{{- if and .Values.control.grpcService (has "tracker" (.Values.control.only | default (list "tracker"))) }}
---
apiVersion: v1
kind: Service
metadata:
  name: clusterd-grpc-svc
  namespace: {{ .Release.Namespace }}
  labels: {{- $selector | nindent 4 }}
spec:
  selector:
    {{- $selector | nindent 4 }}
    sirdar/leader: "true"
  ports:
    - {name: grpc, port: 8899, targetPort: grpc}
{{- end }}
{{- end }}
