# Scrapes a cluster that runs with --auth and TLS. See docs/monitoring.md.
rule_files: [alerts.yml]
scrape_configs:
  - job_name: logbroker
    scheme: https
    tls_config:
      ca_file: ca.pem
      # With --tls-client-certs required, add cert_file and key_file.
    basic_auth:
      username: prometheus
      password_file: prometheus.password
    static_configs:
      - targets: ["broker-1.example.org:9292", "broker-2.example.org:9292", "broker-3.example.org:9292"]
