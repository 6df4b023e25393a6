# Required.
server: ""  # such as https://rankwatch.example.org
image: ""  # built from deploy/Dockerfile, in a registry that the nodes reach

tokenSecret: rankwatch-token  # a Secret whose `token` is an agent token
caSecret: ""  # a Secret whose `ca.crt` is the server's private CA
imagePullSecrets: []

# Read the dcgm-exporter on each node in place of NVML. It needs a host port: http://$(NODE_IP):9400/metrics
dcgmUrl: ""
runtimeClassName: ""  # `nvidia`, where that is not the default runtime. It brings NVML into the pod
labels: {}  # for rankwatch's nodes, such as {cluster: east}
sources: {}  # turns sources on and off by name, such as {bmc: false}
extraArgs: []

nodeSelector: {}
tolerations:
  - operator: Exists  # a tainted node is the one to watch
priorityClassName: ""
resources:
  requests: {cpu: 20m, memory: 64Mi}
  limits: {memory: 512Mi}
