# This chart has not met a real cluster. docs/kubernetes.md says how to install it, and what was tested.

# StatefulSet: `replicas` nodes, each with a volume of its own, behind one Service.
# DaemonSet: a node on each machine. The Service leads each worker to the node on its own machine.
kind: StatefulSet
replicas: 3

# Required: an image built from deploy/Dockerfile, with its tag.
image: ""
imagePullSecrets: []

# Required: a Secret whose keys become the nodes' environment variables. It needs LAKECACHE_ACCESS_KEY_ID,
# LAKECACHE_SECRET_ACCESS_KEY, LAKECACHE_ADMIN_TOKEN and, in a cluster, LAKECACHE_CLUSTER_SECRET.
# The origin's AWS_* variables go there too, unless the service account has a role.
secretName: ""
serviceAccountName: ""

# An S3-compatible endpoint. Empty means Amazon S3, or no origin if there are mounts.
origin: ""
# Bucket names for other stores, such as `lake: gs://my-lake`.
mounts: {}
# Any of docs/settings.md. A percentage of memory is of the container's limit.
settings:
  datacache_mem_size: 50%

cluster:
  # Whether the nodes share what they hold.
  enabled: true
  # How long a stopping node may take to hand its blocks to the others. 0 stops it without a drain.
  drainSeconds: 300

disk:
  # Each node's volume. The cache takes 90% of it, unless `settings` has datacache_disk_size.
  sizeGiB: 100
  # For a StatefulSet. Empty means the default class.
  storageClassName: ""
  # For a DaemonSet: a directory on each machine that user 10001 owns. Empty means an emptyDir, which goes with its pod.
  hostPath: ""

# "[::]" for IPv6.
listenAddress: 0.0.0.0
ports:
  s3: 9400
  admin: 9401
  cluster: 9402

resources:
  requests:
    cpu: 1
    memory: 4Gi
  limits:
    memory: 4Gi

# These go into the pod as they are.
env: []
volumes: []
volumeMounts: []
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
