apiVersion: v2
name: rankwatch-agent
description: The rankwatch agent, on each node
version: 0.2.0
kubeVersion: ">=1.24.0-0"
