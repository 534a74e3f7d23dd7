agents:
  desk:
    config: desk/weave.yaml
    run: python agent.py
  payments:
    config: payments/weave.yaml
    run: cargo run --package weave-examples --bin payments -- "$(cat release)"
    watch: [payments/release, ../src/bin/payments.rs]
    env: {BANK_URL: "http://127.0.0.1:9700"}
