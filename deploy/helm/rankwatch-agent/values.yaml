# Required.
server: ""  # such as https://rankwatch.example.org
image: ""  # built from deploy/Dockerfile, in a registry that the nodes reach

tokenSecret: rankwatch-token  # a Secret whose `token` is an agent token
caSecret: ""  # a Secret whose `ca.crt` is the server's private CA
imagePullSecrets: []

# Read the dcgm-exporter on each node in place of NVML. It needs a host port: http://$(NODE_IP):9400/metrics
dcgmUrl: ""
# Where on the node to look for the NVML that matches the loaded driver.
nvidiaLibraryDirs:
  - /run/nvidia/driver/usr/lib64  # the GPU Operator's driver container
  - /run/nvidia/driver/usr/lib/x86_64-linux-gnu
  - /run/nvidia/driver/usr/lib/aarch64-linux-gnu
  - /usr/lib64
  - /usr/lib/x86_64-linux-gnu
  - /usr/lib/aarch64-linux-gnu
  - /usr/lib/x86_64-linux-gnu/nvidia/current  # Debian
  - /usr/lib/nvidia/tesla  # Bottlerocket
  - /home/kubernetes/bin/nvidia/lib64  # GKE
  - /usr/local/glibc/usr/lib  # Talos
runtimeClassName: ""  # the agent needs none, not even `nvidia`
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
