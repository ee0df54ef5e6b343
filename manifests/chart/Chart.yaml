apiVersion: v2
name: understudy
description: A background controller for Kyverno policies, beside Kyverno or on its own
type: application
version: 0.1.0
appVersion: v0.1.0
home: https://github.com/understudy/understudy
keywords: [kyverno, policy, generate, ttl]
annotations:
  artifacthub.io/license: Apache-2.0
