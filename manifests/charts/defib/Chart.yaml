apiVersion: v2
name: defib
description: Finds failed GPUs, resets them once approved and drained, and proves that they work
version: 0.1.0
appVersion: 0.1.0
# For ValidatingAdmissionPolicy, and the node's name in a pod's token. An agent outside a pod needs 1.31, for a token
# that is bound to its Node.
kubeVersion: ">=1.30.0-0"
