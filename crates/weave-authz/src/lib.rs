//! Policy decisions and their audit log: embedded Rego, remote OPA and simple rules.
