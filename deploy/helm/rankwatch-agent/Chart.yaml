apiVersion: v2
name: rankwatch-agent
description: The rankwatch agent, on each node
version: 0.1.0
kubeVersion: ">=1.24.0-0"
