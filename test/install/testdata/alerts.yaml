# Each alert is quiet at first, fires once the trouble has lasted, and ends with it. Samples are a minute apart.
rule_files: [../../../manifests/chart/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: one queue stops moving
    interval: 1m
    input_series:
      - series: understudy_queue_oldest_seconds{namespace="platform", job="understudy", queue="work"}
        values: 0+60x15 0x5
      - series: understudy_queue_oldest_seconds{namespace="platform", job="understudy", queue="ttl"}
        values: 20x20
    alert_rule_test:
      - {alertname: UnderstudyBacklogAgeing, eval_time: 10m}
      - alertname: UnderstudyBacklogAgeing
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: platform, job: understudy, queue: work}
            exp_annotations:
              summary: Work has waited in the work queue for over five minutes.
              description: Run 'background status' to see which rules wait, and why.
      - {alertname: UnderstudyBacklogAgeing, eval_time: 16m}

  - name: one rule keeps failing and another recovers
    interval: 1m
    input_series:
      - series: understudy_rule_failing{namespace="platform", job="understudy", policy="tenants", rule="quota"}
        values: 3x20 0x5
      - series: understudy_rule_failing{namespace="platform", job="understudy", policy="tenants", rule="network"}
        values: 3x10 0x15
    alert_rule_test:
      - {alertname: UnderstudyRuleFailing, eval_time: 14m}
      - alertname: UnderstudyRuleFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: platform, job: understudy, policy: tenants, rule: quota}
            exp_annotations:
              summary: Rule quota of policy tenants keeps failing.
              description: Run 'kubectl describe' on the policy to see the cause.
      - {alertname: UnderstudyRuleFailing, eval_time: 21m}

  - name: one watch stalls
    interval: 1m
    input_series:
      - series: understudy_watch_stale_seconds{namespace="platform", job="understudy", resource="secrets"}
        values: 0+60x10 0x5
      - series: understudy_watch_stale_seconds{namespace="platform", job="understudy", resource="namespaces"}
        values: 0x15
    alert_rule_test:
      - {alertname: UnderstudyWatchStale, eval_time: 7m}
      - alertname: UnderstudyWatchStale
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: platform, job: understudy, resource: secrets}
            exp_annotations:
              summary: Changes to secrets are not being seen.
              description: The controller's log names the error, often an API group that is down.
      - {alertname: UnderstudyWatchStale, eval_time: 11m}

  - name: the leader steps down and the standby is late
    interval: 1m
    input_series:
      - series: understudy_leader{namespace="platform", job="understudy", instance="a"}
        values: 1x9 0x20
      - series: understudy_leader{namespace="platform", job="understudy", instance="b"}
        values: 0x19 1x10
    alert_rule_test:
      - {alertname: UnderstudyNoLeader, eval_time: 9m}
      - {alertname: UnderstudyNoLeader, eval_time: 14m}
      - alertname: UnderstudyNoLeader
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: platform, job: understudy}
            exp_annotations: &noLeader
              summary: No replica leads, so nothing is generated, mutated or deleted.
              description: Check that a pod runs and is scraped, and who holds its Lease.
      - {alertname: UnderstudyNoLeader, eval_time: 20m}

  - name: every pod is gone
    interval: 1m
    input_series:
      - series: understudy_leader{namespace="platform", job="understudy", instance="a"}
        values: 1 1 stale
    alert_rule_test:
      - {alertname: UnderstudyNoLeader, eval_time: 6m}
      - alertname: UnderstudyNoLeader
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: *noLeader
