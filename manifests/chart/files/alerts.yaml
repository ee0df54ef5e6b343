groups:
  - name: understudy
    rules:
      - alert: UnderstudyBacklogAgeing
        expr: max by (namespace, job, queue) (understudy_queue_oldest_seconds) > 300
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Work has waited in the {{ $labels.queue }} queue for over five minutes.
          description: Run 'background status' to see which rules wait, and why.
      - alert: UnderstudyRuleFailing
        expr: max by (namespace, job, policy, rule) (understudy_rule_failing) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Rule {{ $labels.rule }} of policy {{ $labels.policy }} keeps failing.
          description: Run 'kubectl describe' on the policy to see the cause.
      - alert: UnderstudyWatchStale
        expr: max by (namespace, job, resource) (understudy_watch_stale_seconds) > 120
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Changes to {{ $labels.resource }} are not being seen.
          description: The controller's log names the error, often an API group that is down.
      - alert: UnderstudyNoLeader
        expr: max by (namespace, job) (understudy_leader) == 0 or absent(understudy_leader)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No replica leads, so nothing is generated, mutated or deleted.
          description: Check that a pod runs and is scraped, and who holds its Lease.
