apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}
  labels: &labels
    app.kubernetes.io/name: {{ .Chart.Name }}
    app.kubernetes.io/instance: {{ .Release.Name | quote }}
spec:
  selector:
    matchLabels: *labels
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels: *labels
    spec:
      hostPID: true  # to see the jobs' processes, and through /proc/1/root their containers' logs
      automountServiceAccountToken: false
      {{- range $key := list "runtimeClassName" "priorityClassName" "imagePullSecrets" "nodeSelector" "tolerations" }}
      {{- with index $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      containers:
        - name: agent
          image: {{ required "Set `image` to the one that you built from deploy/Dockerfile" .Values.image | quote }}
          command: [python, -m, collectors, agent]
          args:
            - {{ required "Set `server` to rankwatch's address" .Values.server | printf "--server=%s" | quote }}
            - --node=$(NODE_NAME)
            - --token-file=/etc/rankwatch/token/token
            - --sys-root=/host/sys
            - --fabric-manager-log=/proc/1/root/var/log/fabricmanager.log
            - --pstore-archive=/proc/1/root/var/lib/systemd/pstore
            {{- if .Values.caSecret }}
            - --ca-file=/etc/rankwatch/ca/ca.crt
            {{- end }}
            {{- with .Values.dcgmUrl }}
            - {{ printf "--dcgm-url=%s" . | quote }}
            {{- end }}
            {{- range $key, $value := .Values.labels }}
            - {{ printf "--label=%s=%v" $key $value | quote }}
            {{- end }}
            {{- range $name, $on := .Values.sources }}
            {{- if not (kindIs "bool" $on) }}{{ fail (printf "Set `sources.%s` to true or false" $name) }}{{ end }}
            - {{ printf "--%ssource.%s" (ternary "" "no-" $on) $name | quote }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: NODE_IP
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
            {{- if not .Values.dcgmUrl }}
            # It asks for no GPU, so it takes none from the jobs.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: utility}
            {{- end }}
          securityContext:
            privileged: true  # for /dev/kmsg and the GPUs
            runAsUser: 0
          resources: {{ toJson .Values.resources }}
          volumeMounts:
            - {name: state, mountPath: /var/lib/rankwatch-agent}
            - {name: probe, mountPath: /run/rankwatch}
            - {name: sys, mountPath: /host/sys, readOnly: true}
            - {name: token, mountPath: /etc/rankwatch/token, readOnly: true}
            {{- if .Values.caSecret }}
            - {name: ca, mountPath: /etc/rankwatch/ca, readOnly: true}
            {{- end }}
      volumes:
        - name: state  # the spool and the node's own token outlive the pod
          hostPath: {path: /var/lib/rankwatch-agent, type: DirectoryOrCreate}
        - name: probe
          hostPath: {path: /run/rankwatch, type: DirectoryOrCreate}
        - name: sys
          hostPath: {path: /sys, type: Directory}
        - name: token
          secret:
            secretName: {{ quote .Values.tokenSecret }}
        {{- with .Values.caSecret }}
        - name: ca
          secret:
            secretName: {{ quote . }}
        {{- end }}
