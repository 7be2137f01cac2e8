groups:
  - name: shadowserve
    rules:
      - alert: GatewayDown
        expr: up{job="shadowserve"} == 0 or absent(up{job="shadowserve"})
        for: 2m
        labels: {severity: page}
        annotations: {summary: "A gateway cannot be scraped."}
      - alert: JournalFailing
        expr: shadowserve_journal_failing > 0
        for: 1m
        labels: {severity: page}
        annotations: {summary: "{{ $labels.instance }} cannot write its journal, so it refuses predictions."}
      - alert: RequestsFailing
        expr: >-
          sum by (endpoint) (rate(shadowserve_requests_total{status=~"5.."}[5m]))
          / sum by (endpoint) (rate(shadowserve_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: page}
        annotations: {summary: "Over 1% of the requests to {{ $labels.endpoint }} get a 5xx."}
      - alert: StoreFailing
        expr: shadowserve_store_failing == 1
        for: 5m
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.instance }} cannot write to the store; `shadowserve status` says why."}
      - alert: StoreDamaged
        expr: max(shadowserve_store_damage) > 0
        labels: {severity: page}
        annotations: {summary: "The log has lost rows to damage; `shadowserve verify` says which."}
      - alert: JournalLarge
        expr: shadowserve_journal_bytes > 10e9 # half of the volume in the manifests
        labels: {severity: page}
        annotations: {summary: "The journal of {{ $labels.instance }} is filling its volume."}
      - alert: RowsUnlogged
        expr: increase(shadowserve_unlogged_rows_total[10m]) > 0
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.endpoint }} has given answers that are not in the log."}
      - alert: AnswersSlow
        expr: histogram_quantile(0.99, sum by (endpoint, le) (rate(shadowserve_request_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "Over 1% of the answers of {{ $labels.endpoint }} take more than a second."}
      - alert: ReleaseRefused
        expr: shadowserve_release_error == 1
        for: 2m
        labels: {severity: ticket}
        annotations: {summary: "The file of {{ $labels.endpoint }} is not in effect: {{ $labels.reason }}"}
      - alert: ReleasesDiffer
        expr: count by (endpoint) (count by (endpoint, release) (shadowserve_release)) > 1
        for: 30m
        labels: {severity: ticket}
        annotations: {summary: "The replicas of {{ $labels.endpoint }} serve different releases."}
      - alert: ChallengerFailing
        expr: max by (model) (shadowserve_shadow_failing) == 1
        for: 10m
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.model }} cannot score."}
      - alert: ShadowBehind
        expr: max by (model) (shadowserve_shadow_lag_seconds) > 1800
        labels: {severity: ticket}
        annotations: {summary: "{{ $labels.model }} is over half an hour behind the traffic."}
      - alert: ModelAlert
        expr: max by (endpoint, rule, subject) (shadowserve_alert) == 1
        labels: {severity: ticket}
        annotations: {summary: "Monitoring reports {{ $labels.rule }} of {{ $labels.subject }} on {{ $labels.endpoint }}."}
      - alert: MonitorStale
        expr: time() - max(shadowserve_monitor_timestamp_seconds) > 1800
        labels: {severity: ticket}
        annotations: {summary: "Monitoring has not run for half an hour."}
