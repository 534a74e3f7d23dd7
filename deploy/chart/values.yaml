# agent: your program. sidecar: `weave sidecar` in front of `upstream`. hub: `weave hub`. gateway: `weave gateway`.
role: agent
# The agent's name, and its Service's. The default is the release's name.
name: ""
trustDomain: ""
# Where SVIDs come from: spire, or cert-manager's SPIFFE CSI driver.
identity: spire

# For a sidecar, a hub or a gateway, an image from deploy/Dockerfile.
image: ""
imagePullSecrets: []
# For an agent, if the image's own command does not start it. WEAVE_CONFIG names its config.
command: []
# More variables, as in a container; use them for secrets.
env: []
# As in a pod and its container, for secrets and CA files.
volumes: []
volumeMounts: []
resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 1Gi}

# Any part of Weave's config. The chart refuses the keys that it sets itself.
config: {}

# File names and their text. Running agents reload them. Leave both empty if `config` names another provider.
policy:
  files: {}
  data: {}

# The agent behind a sidecar. It must listen on 127.0.0.1, and cannot reach the Workload API.
upstream:
  image: ""
  port: 9999
  command: []
  env: []
  volumeMounts: []
  # Not used if the pod's `runAsUser` is null.
  runAsUser: 10001
  resources:
    requests: {cpu: 100m, memory: 256Mi}

# People reach a gateway on port 8444. Its issuers and `public_url` go under `config.gateway`.
gateway:
  # A Secret of type kubernetes.io/tls, for the host in `public_url`. If an ingress ends TLS instead, leave this empty and
  # set `config.gateway.tls_ends_before: true`.
  tlsSecret: ""

# One pod with a volume, unless `postgres.url` is set.
sqlite:
  size: 5Gi
  storageClass: ""

postgres:
  # With no password, such as postgres://weave@db.example.org/agents?sslmode=verify-full
  url: ""
  passwordSecret: {name: "", key: password}

# These three need PostgreSQL.
replicas: 1
autoscaling:
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  cpuPercent: 70
disruptionBudget:
  maxUnavailable: 1

# How long running tasks get when a pod stops.
drainSeconds: 30

spire:
  csiDriver: csi.spiffe.io
  socketName: spire-agent.sock
  # Whether to make a ClusterSPIFFEID, which takes cluster-wide rights.
  register: true
  # Of SPIRE's controller manager. Its own chart makes that NAMESPACE-RELEASE; "" is for one with no class.
  className: null
  # Trust domains whose workloads may be peers. The workload gets each one's bundle once SPIRE has it.
  federatesWith: []

# For callers outside the cluster, also add them to `networkPolicy.callers` and set `config.server.public_url`.
service:
  type: ClusterIP
  annotations: {}

networkPolicy:
  enabled: true
  # Who may connect to the agent.
  callers:
    - podSelector:
        matchLabels: {app.kubernetes.io/part-of: weave}
  # Who may connect to a gateway's port for people, such as the ingress controller's pods.
  people: []
  # Who may read its metrics.
  scrapers: []
  # Where it may look up names.
  dns:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
        # NodeLocal DNSCache answers on the node, at a link-local address or at that of the DNS Service.
        - ipBlock: {cidr: 169.254.0.0/16}
        - ipBlock: {cidr: 10.0.0.0/8}
        - ipBlock: {cidr: 172.16.0.0/12}
        - ipBlock: {cidr: 192.168.0.0/16}
        - ipBlock: {cidr: 100.64.0.0/10}
        - ipBlock: {cidr: "fd00::/8"}
      ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    # OpenShift's DNS pods listen on another port than their Service does.
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: openshift-dns}
      ports: [{port: 5353, protocol: UDP}, {port: 5353, protocol: TCP}]
  # Rules for where it may connect, beside DNS and Weave's pods in this namespace.
  egress: []

# The pod's user and group. On OpenShift, which assigns them, set it to null.
runAsUser: 65532
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
