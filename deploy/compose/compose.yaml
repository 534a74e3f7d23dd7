# SPIRE, a hub, one agent, a client, and on request a gateway.
# Start it with ./up, which also joins the node and registers the workloads.
name: weave

x-weave: &weave
  image: weave
  pull_policy: never
  # SPIRE knows a caller by its process, so it must see that process. Each workload has a user ID of its own.
  pid: service:spire-agent
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on: [spire-agent]

services:
  spire-server:
    image: ghcr.io/spiffe/spire-server:1.15.3
    command: [-config, /etc/spire/server/server.conf]
    volumes:
      - ./spire/server.conf:/etc/spire/server/server.conf:ro
      - spire-server:/var/lib/spire/server
    healthcheck:
      test: [CMD, /opt/spire/bin/spire-server, healthcheck]
      interval: 2s
      retries: 30

  spire-agent:
    image: ghcr.io/spiffe/spire-agent:1.15.3
    command: [-config, /etc/spire/agent/agent.conf, "-joinToken=${JOIN_TOKEN:-}"]
    volumes:
      - ./spire:/etc/spire/agent:ro
      - spire-agent:/var/lib/spire/agent
      - workload-api:/run/spire/sockets
    depends_on:
      spire-server: {condition: service_healthy}

  hub:
    <<: *weave
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    command: [hub]
    user: "10001:65532"
    stop_grace_period: 40s
    volumes:
      - ./hub.yaml:/etc/weave/weave.yaml:ro
      - ./hub.rego:/etc/weave/hub.rego:ro
      - workload-api:/run/spire/sockets:ro
      - hub:/var/lib/weave

  worker:
    <<: *weave
    entrypoint: [reference-agent, /etc/weave/weave.yaml]
    user: "10002:65532"
    stop_grace_period: 40s
    volumes:
      - ./worker.yaml:/etc/weave/weave.yaml:ro
      - ./policy.rego:/etc/weave/policy.rego:ro
      - workload-api:/run/spire/sockets:ro
      - worker:/var/lib/weave

  client:
    <<: *weave
    profiles: [client]
    user: "10003:65532"
    volumes:
      - ./client.yaml:/etc/weave/weave.yaml:ro
      - ./policy.rego:/etc/weave/policy.rego:ro
      - workload-api:/run/spire/sockets:ro
      - client:/var/lib/weave

  gateway:
    <<: *weave
    profiles: [gateway]
    command: [gateway]
    user: "10004:65532"
    stop_grace_period: 40s
    # It speaks plain HTTP, so only this machine may reach it.
    ports: ["127.0.0.1:8444:8444"]
    volumes:
      - ./gateway.yaml:/etc/weave/weave.yaml:ro
      - ./policy.rego:/etc/weave/policy.rego:ro
      - workload-api:/run/spire/sockets:ro
      - gateway:/var/lib/weave

volumes:
  spire-server:
  spire-agent:
  workload-api:
  hub:
  worker:
  client:
  gateway:
