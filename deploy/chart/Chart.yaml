apiVersion: v2
name: weave
description: One Weave agent, sidecar or hub, with its identity from SPIRE
type: application
version: 0.1.0
appVersion: 0.1.0
# For sidecar containers and the `sleep` hook.
kubeVersion: ">=1.30.0-0"
