# promtool test rules rules.test.yaml
rule_files: [rules.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'shadowserve_requests_total{endpoint="loans", status="200"}', values: 0+900x30}
      - {series: 'shadowserve_requests_total{endpoint="loans", status="503"}', values: 0+0x10 0+100x20}
      - {series: 'shadowserve_store_failing{instance="a"}', values: 0 1 1 0+0x7 1+0x20}
      - {series: 'shadowserve_store_damage{instance="a"}', values: 0 0 1+0x28}
      - {series: 'shadowserve_alert{instance="a", endpoint="loans", rule="drift", subject="age"}', values: 1+0x30}
      - {series: 'shadowserve_alert{instance="b", endpoint="loans", rule="drift", subject="age"}', values: 1+0x30}
    alert_rule_test:
      - {eval_time: 9m, alertname: RequestsFailing}
      - {eval_time: 9m, alertname: StoreFailing}
      - eval_time: 20m
        alertname: RequestsFailing
        exp_alerts:
          - exp_labels: {severity: page, endpoint: loans}
            exp_annotations: {summary: Over 1% of the requests to loans get a 5xx.}
      - eval_time: 20m
        alertname: StoreFailing
        exp_alerts:
          - exp_labels: {severity: ticket, instance: a}
            exp_annotations: {summary: "a cannot write to the store; `shadowserve status` says why."}
      - {eval_time: 1m, alertname: StoreDamaged}
      - eval_time: 3m
        alertname: StoreDamaged
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations: {summary: "The log has lost rows to damage; `shadowserve verify` says which."}
      - eval_time: 1m
        alertname: ModelAlert
        exp_alerts:
          - exp_labels: {severity: ticket, endpoint: loans, rule: drift, subject: age}
            exp_annotations: {summary: Monitoring reports drift of age on loans.}
