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
      hostPID: true  # to see the jobs' processes, and through /proc/1/root their containers' logs and the driver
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
            {{- include "rankwatch.flags" . | nindent 12 }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: NODE_IP
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
            # Keeps the NVIDIA runtime out, even as the default one: it fails the container if any GPU is dead.
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            # NVML comes from the node, through no mount that could outlive a driver container.
            - {name: RANKWATCH_HOST_ROOT, value: /proc/1/root}
            - name: RANKWATCH_NVML_DIRS
              value: {{ join ":" .Values.nvidiaLibraryDirs | quote }}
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
