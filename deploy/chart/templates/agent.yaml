{{- if .Values.agent.enabled }}
{{- $selector := include "sirdar.selector" "agent" }}
{{- $kubelet := .Values.agent.kubeletDir }}
{{- /* YAML reads a bare `on` or `off` as a boolean. */}}
{{- $hotReset := get (dict "true" "on" "false" "off") (toString .Values.agent.hotReset) | default .Values.agent.hotReset }}
{{- /* The only folders of the host that the agent writes to. */}}
{{- $written := dict "cdi" "/var/run/cdi" "soft-slices" "/etc/enpu" "shared-memory" "/var/lib/sirdar" "job-files" "/user" }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: sirdar-agent
  namespace: {{ .Release.Namespace }}
  labels: {{- $selector | nindent 4 }}
spec:
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels: {{- $selector | nindent 8 }}
    spec:
      serviceAccountName: sirdar-agent
      priorityClassName: system-node-critical
      {{- include "sirdar.placement" (list . .Values.agent) | nindent 6 }}
      # The driver names the processes that use a chip by their ids on the host.
      hostPID: true
      # The agent stops at once, unless a reset is under way. That may take five minutes.
      terminationGracePeriodSeconds: 330
      containers:
        - name: agent
          {{- include "sirdar.image" . | nindent 10 }}
          args:
            - agent
            - --node=$(NODE_NAME)
            - --host-root=/host
            - --mode={{ .Values.agent.mode }}
            - --handover={{ .Values.agent.handover }}
            - --hot-reset={{ $hotReset }}
            - --metrics=0.0.0.0:8082
            - --healthz=0.0.0.0:11251
            {{- range .Values.agent.args }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: LD_LIBRARY_PATH
              value: /usr/local/Ascend/driver/lib64:/usr/local/Ascend/driver/lib64/driver:/usr/local/Ascend/driver/lib64/common
            - {name: SIRDAR_LOG_JSON, value: {{ quote .Values.jsonLogs }}}
          ports:
            - {name: metrics, containerPort: 8082}
            - {name: health, containerPort: 11251}
          # A driver may take ten minutes to bring up all chips after a boot.
          startupProbe:
            httpGet: {path: /, port: health}
            periodSeconds: 2
            failureThreshold: 330
          livenessProbe:
            httpGet: {path: /, port: health}
            timeoutSeconds: 5
          resources: {{ toJson .Values.agent.resources }}
          # The driver lets only root in a privileged container reset a chip or see who uses it.
          securityContext:
            privileged: true
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: device-plugins, mountPath: /var/lib/kubelet/device-plugins}
            - {name: pod-resources, mountPath: /var/lib/kubelet/pod-resources}
            - {name: driver, mountPath: /usr/local/Ascend/driver, readOnly: true}
            - {name: slice-config, mountPath: /etc/vnpu.cfg}
            - {name: slice-lock, mountPath: /run/vnpu_cfg_lock}
            - {name: tmp, mountPath: /tmp}
            - {name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer}
            {{- range $name, $path := $written }}
            - {name: {{ $name }}, mountPath: /host{{ $path }}}
            {{- end }}
      volumes:
        - {name: device-plugins, hostPath: {path: {{ print $kubelet "/device-plugins" | quote }}, type: Directory}}
        - {name: pod-resources, hostPath: {path: {{ print $kubelet "/pod-resources" | quote }}, type: Directory}}
        - {name: driver, hostPath: {path: /usr/local/Ascend/driver, type: Directory}}
        - {name: slice-config, hostPath: {path: /etc/vnpu.cfg, type: FileOrCreate}}
        - {name: slice-lock, hostPath: {path: /run/vnpu_cfg_lock, type: DirectoryOrCreate}}
        - {name: tmp, emptyDir: {sizeLimit: 64Mi}}
        - {name: host, hostPath: {path: /, type: Directory}}
        {{- range $name, $path := $written }}
        - {name: {{ $name }}, hostPath: {path: {{ $path }}, type: DirectoryOrCreate}}
        {{- end }}
{{- end }}
